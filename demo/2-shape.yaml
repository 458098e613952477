# A shape: an aligned block of four NPUs, which is one whole RBLN-CA25 card, in one group.
# `kubectl rbln claim --npus 4 --product RBLN-CA25` prints this template.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: npu-4-rbln-ca25
spec:
  spec:
    devices:
      requests:
        - name: npu-0
          exactly:
            deviceClassName: npu.rebellions.ai
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].position % 4 == 0 && device.attributes["npu.rebellions.ai"].product == "RBLN-CA25"
        - name: npu-1
          exactly:
            deviceClassName: npu.rebellions.ai
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].position % 4 == 1 && device.attributes["npu.rebellions.ai"].product == "RBLN-CA25"
        - name: npu-2
          exactly:
            deviceClassName: npu.rebellions.ai
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].position % 4 == 2 && device.attributes["npu.rebellions.ai"].product == "RBLN-CA25"
        - name: npu-3
          exactly:
            deviceClassName: npu.rebellions.ai
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].position % 4 == 3 && device.attributes["npu.rebellions.ai"].product == "RBLN-CA25"
      constraints:
        - matchAttribute: npu.rebellions.ai/block4
---
apiVersion: v1
kind: Pod
metadata:
  name: shape
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: npu-4-rbln-ca25
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
