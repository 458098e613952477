# Four NPUs, asked for as most charts do. The operator turns the limit into a claim for an aligned
# block, which is one whole RBLN-CA25 card. The image prints what its container sees, then waits.
apiVersion: v1
kind: Pod
metadata:
  name: limits
spec:
  nodeSelector:
    rebellions.ai/npu.product: RBLN-CA25
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 4
