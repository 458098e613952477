# One NPU on a node of the ATOM family.
apiVersion: v1
kind: Pod
metadata:
  name: limits-by-family
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - key: rebellions.ai/npu.family
                operator: In
                values: [atom]
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 1
