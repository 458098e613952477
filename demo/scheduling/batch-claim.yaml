# Fills a server of 32 ATOM chips that uses DRA.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: batch-claim
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 32
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].family == "atom"
---
apiVersion: v1
kind: Pod
metadata:
  name: batch-claim
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: batch-claim
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
