# Two pods share an NPU by naming the same ResourceClaim instead of a template.
# They run on one node, and the NPU is free again when both have gone.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared
spec:
  devices:
    requests:
      - name: npus
        exactly:
          deviceClassName: npu.rebellions.ai
          count: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-a
spec:
  resourceClaims:
    - name: npus
      resourceClaimName: shared
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-b
spec:
  resourceClaims:
    - name: npus
      resourceClaimName: shared
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
