# Any Rebellions NPU.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu.rebellions.ai
spec:
  # Serves `limits: rebellions.ai/npu` where the DRAExtendedResource gate is on.
  extendedResourceName: rebellions.ai/npu
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.rebellions.ai" &&
          device.attributes["npu.rebellions.ai"].type == "npu"
