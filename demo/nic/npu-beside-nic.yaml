# An NPU and a NIC under one PCIe root, so that traffic between them does not cross the CPUs.
# It needs a DRA driver for NICs that publishes the standard attribute
# resource.kubernetes.io/pcieRoot. Put that driver's DeviceClass in place of nic.example.com.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: npu-beside-nic
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: npu.rebellions.ai
        - name: nic
          exactly:
            deviceClassName: nic.example.com
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: npu-beside-nic
spec:
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: npu-beside-nic
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: devices
