# A pod shaped like KubeVirt's launcher, for a VM node with the sandbox device plugin.
# It starts no VM: the image prints its VFIO nodes and PCI_RESOURCE_* variable, then waits.
apiVersion: v1
kind: Pod
metadata:
  name: launcher-limits
spec:
  securityContext:
    runAsUser: 107
    runAsGroup: 107
  containers:
    - name: compute
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/RBLN-CA25_PF: 2
