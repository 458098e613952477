# A whole NPU for a virtual machine.
# A ResourceQuota on another class does not count claims on this one.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio-npu.rebellions.ai
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.rebellions.ai" &&
          device.attributes["npu.rebellions.ai"].type == "vfio" &&
          device.attributes["npu.rebellions.ai"].partitionMode == "none"
