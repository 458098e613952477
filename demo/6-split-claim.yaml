# Two containers split one claim by naming its requests.
# Each sees only its own NPUs, and has its own group at /dev/rsd0.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: split
spec:
  spec:
    devices:
      requests:
        - name: prefill
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 2
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].family == "atom"
        - name: decode
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 1
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].family == "atom"
---
apiVersion: v1
kind: Pod
metadata:
  name: split
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: split
  containers:
    - name: prefill
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
            request: prefill
    - name: decode
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
            request: decode
