# The priority of the urgent-* pods. Pods without a class have 0.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: npu-urgent
value: 1000
