# One NPU of any kind. Each pod that names the template gets a claim of its own,
# which is deleted with the pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-npu
spec:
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
  name: one-npu
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: one-npu
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
