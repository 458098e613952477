# Four NPUs of any kind. The pods in this directory run on nodes of either API.
apiVersion: v1
kind: Pod
metadata:
  name: four-npus
spec:
  containers:
    - name: main
      image: example.com/rbln/npu-probe:1
      resources:
        limits:
          rebellions.ai/npu: 4
