# A pod shaped like KubeVirt's launcher, for a VM node that uses DRA. KubeVirt wants one device a request.
# It starts no VM: the image prints its VFIO nodes and metadata files, then waits.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vm-npus
spec:
  spec:
    devices:
      requests:
        - name: npu0
          exactly:
            deviceClassName: vfio-npu.rebellions.ai
        - name: npu1
          exactly:
            deviceClassName: vfio-npu.rebellions.ai
---
apiVersion: v1
kind: Pod
metadata:
  name: launcher-claim
spec:
  securityContext:
    runAsUser: 107
    runAsGroup: 107
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: vm-npus
  containers:
    - name: compute
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
            request: npu0
          - name: npus
            request: npu1
