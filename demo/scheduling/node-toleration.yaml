# Runs on a node that is kept for one team:
#   kubectl taint node NODE example.com/team=research:NoSchedule
# The toleration is the same for a pod with a claim.
apiVersion: v1
kind: Pod
metadata:
  name: research
spec:
  tolerations:
    - key: example.com/team
      value: research
      effect: NoSchedule
  nodeSelector:
    rebellions.ai/npu.family: rebel100
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 1
