# Takes back the chips that its team has lent.
apiVersion: batch/v1
kind: Job
metadata:
  name: urgent
  labels:
    kueue.x-k8s.io/priority-class: urgent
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
