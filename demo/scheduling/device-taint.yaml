# Keeps claims off one chip of the node ca25. Kubernetes serves this version from 1.37. Earlier releases need
# feature gates and another version, such as v1alpha3; `kubectl api-resources` shows your cluster's.
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata:
  name: burn-in
spec:
  deviceSelector:
    driver: npu.rebellions.ai
    pool: ca25
    device: npu-0000-05-00-0
  taint:
    key: example.com/burn-in
    effect: NoSchedule
