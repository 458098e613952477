# One NPU on a node with RBLN-CA25 cards.
apiVersion: v1
kind: Pod
metadata:
  name: limits-by-product
spec:
  nodeSelector:
    rebellions.ai/npu.product: RBLN-CA25
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 1
