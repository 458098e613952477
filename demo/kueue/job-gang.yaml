# Three pods of two NPUs each. None of them is created until there is quota for all six NPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/rbln/npu-probe:1
          resources:
            limits:
              rebellions.ai/npu: 2
