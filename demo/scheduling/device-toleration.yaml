# Gets the chip that device-taint.yaml keeps other claims off.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: burn-in
spec:
  spec:
    devices:
      requests:
        - name: npus
          exactly:
            deviceClassName: npu.rebellions.ai
            count: 1
            selectors:
              - cel:
                  expression: device.attributes["npu.rebellions.ai"].position == 0
            tolerations:
              - key: example.com/burn-in
                operator: Exists
---
apiVersion: v1
kind: Pod
metadata:
  name: burn-in
spec:
  nodeSelector:
    kubernetes.io/hostname: ca25
  resourceClaims:
    - name: npus
      resourceClaimTemplateName: burn-in
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        claims:
          - name: npus
