# Apply priority-class.yaml and batch-limits.yaml first. This pod preempts batch-limits.
apiVersion: v1
kind: Pod
metadata:
  name: urgent-limits
spec:
  priorityClassName: npu-urgent
  nodeSelector:
    rebellions.ai/npu.family: rebel100
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 4
