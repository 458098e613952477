# NPUs of the family atom. A ResourceQuota on another class does not count claims on this one.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: atom.npu.rebellions.ai
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.rebellions.ai" &&
          device.attributes["npu.rebellions.ai"].type == "npu" &&
          device.attributes["npu.rebellions.ai"].family == "atom"
