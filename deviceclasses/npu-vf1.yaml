# An NPU's only virtual function, for a container.
# A ResourceQuota on another class does not count claims on this one.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu-vf1.rebellions.ai
spec:
  # Serves `limits: rebellions.ai/npu-vf1` where the DRAExtendedResource gate is on.
  extendedResourceName: rebellions.ai/npu-vf1
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.rebellions.ai" &&
          device.attributes["npu.rebellions.ai"].type == "npu-vf" &&
          device.attributes["npu.rebellions.ai"].partitionMode == "vf1"
