# Four NPUs of one product. The count is of chips, and an RBLN-CA25 card has four,
# but a plain count may take them from different cards. /dev/rsd0 is a group of just these.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-ca25
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 4
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].product == "RBLN-CA25"
---
apiVersion: v1
kind: Pod
metadata:
  name: by-product
spec:
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: four-ca25
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
