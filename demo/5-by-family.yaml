# Two NPUs of any product of a family: atom or rebel100.
# The scheduler finds the node, so the pod needs no node selector.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-rebel100
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 2
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].family == "rebel100"
---
apiVersion: v1
kind: Pod
metadata:
  name: by-family
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: two-rebel100
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
