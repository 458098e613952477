# Fills a server of four REBEL chips that uses the device plugin.
apiVersion: v1
kind: Pod
metadata:
  name: batch-limits
spec:
  nodeSelector:
    rebellions.ai/npu.family: rebel100
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 4
