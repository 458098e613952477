# Eight NPUs for the namespace that this is applied to, whether its pods ask with limits, claims or shapes.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: npus
spec:
  hard:
    requests.rebellions.ai/npu: 8
