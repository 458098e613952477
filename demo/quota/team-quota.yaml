# Eight NPUs for the namespace that this is applied to. Kubernetes counts each route to a device
# under a key of its own, and a route without a key has no limit. So the general routes get the
# team's number, and those for one family are closed: a selector picks a family just as well.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: npus
spec:
  hard:
    # Claims, by DeviceClass. The families' classes exist with deviceClasses.perFamily.
    npu.rebellions.ai.deviceclass.resource.k8s.io/devices: 8
    atom.npu.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    rebel100.npu.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    # `limits`. The families' names exist with devicePlugin.useGenericResourceName: false.
    requests.rebellions.ai/npu: 8
    requests.rebellions.ai/ATOM: 0
    requests.rebellions.ai/REBEL: 0
    # `limits` on the name that each class has implicitly, with the gate DRAExtendedResource.
    requests.deviceclass.resource.kubernetes.io/npu.rebellions.ai: 8
    requests.deviceclass.resource.kubernetes.io/atom.npu.rebellions.ai: 0
    requests.deviceclass.resource.kubernetes.io/rebel100.npu.rebellions.ai: 0
