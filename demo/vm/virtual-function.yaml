# One SR-IOV virtual function for a container, of a chip that has been split into four.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: virtual-function
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu-vf4.rebellions.ai
---
apiVersion: v1
kind: Pod
metadata:
  name: virtual-function
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: virtual-function
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
