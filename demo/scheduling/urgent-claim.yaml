# Apply priority-class.yaml and batch-claim.yaml first. This pod preempts batch-claim.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: urgent-claim
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 8
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].family == "atom"
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent-claim
spec:
  priorityClassName: npu-urgent
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: urgent-claim
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
