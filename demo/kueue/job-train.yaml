# Takes a team's whole quota. The image prints what its container sees, then waits.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/rbln/npu-probe:1
          resources:
            limits:
              rebellions.ai/npu: 4
