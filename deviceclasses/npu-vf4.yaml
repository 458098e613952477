# One of an NPU's four virtual functions, for a container.
# A ResourceQuota on another class does not count claims on this one.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu-vf4.rebellions.ai
spec:
  # Serves `limits: rebellions.ai/npu-vf4` where the DRAExtendedResource gate is on.
  extendedResourceName: rebellions.ai/npu-vf4
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.rebellions.ai" &&
          device.attributes["npu.rebellions.ai"].type == "npu-vf" &&
          device.attributes["npu.rebellions.ai"].partitionMode == "vf4"
