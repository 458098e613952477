# Eight NPUs for the namespace that this is applied to. Kubernetes counts each route to a device
# under a key of its own, and a route without a key has no limit. So the general routes get the
# team's number, and those for one family are closed: a selector picks a family just as well.
# Those to virtual functions and for VMs are closed too, until you give the team some.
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
    # Virtual functions, which have classes and names wherever a node has some, and NPUs for VMs through DRA.
    npu-vf1.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    npu-vf4.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    vfio-npu.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    vfio-npu-vf1.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    vfio-npu-vf4.rebellions.ai.deviceclass.resource.k8s.io/devices: 0
    requests.deviceclass.resource.kubernetes.io/npu-vf1.rebellions.ai: 0
    requests.deviceclass.resource.kubernetes.io/npu-vf4.rebellions.ai: 0
    requests.deviceclass.resource.kubernetes.io/vfio-npu.rebellions.ai: 0
    requests.deviceclass.resource.kubernetes.io/vfio-npu-vf1.rebellions.ai: 0
    requests.deviceclass.resource.kubernetes.io/vfio-npu-vf4.rebellions.ai: 0
    requests.rebellions.ai/npu-vf1: 0
    requests.rebellions.ai/npu-vf4: 0
    # NPUs for VMs through the sandbox device plugin, which has names for each product.
    requests.rebellions.ai/RBLN-CA02_PF: 0
    requests.rebellions.ai/RBLN-CA02_VF: 0
    requests.rebellions.ai/RBLN-CA12_PF: 0
    requests.rebellions.ai/RBLN-CA12_VF: 0
    requests.rebellions.ai/RBLN-CA15_PF: 0
    requests.rebellions.ai/RBLN-CA15_VF: 0
    requests.rebellions.ai/RBLN-CA22_PF: 0
    requests.rebellions.ai/RBLN-CA22_VF: 0
    requests.rebellions.ai/RBLN-CA25_PF: 0
    requests.rebellions.ai/RBLN-CA25_VF: 0
    requests.rebellions.ai/RBLN-CR03_PF: 0
    requests.rebellions.ai/RBLN-CR03_VF: 0
    requests.rebellions.ai/RBLN-CR13_PF: 0
    requests.rebellions.ai/RBLN-CR13_VF: 0
