# Kueue admits a Deployment pod by pod, and so sees the claim that the operator has made from the limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  selector:
    matchLabels:
      app: serve
  template:
    metadata:
      labels:
        app: serve
      annotations:
        # Kueue v0.17 cannot count the claim for an aligned block, and would never admit the pod.
        rebellions.ai/npu.placement: any
    spec:
      containers:
        - name: main
          image: example.com/rbln/npu-probe:1
          resources:
            limits:
              rebellions.ai/npu: 4
