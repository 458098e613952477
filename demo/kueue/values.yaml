# Helm values for the chart of Kueue v0.17. docs/operate/kueue.md has the procedure.
controllerManager:
  featureGates:
    # Without this gate Kueue ignores claims, so the NPUs of a plain pod or a Deployment count for nothing.
    # From Kueue 0.18 the gate is KueueDRAIntegration, which is on by default.
    - name: DynamicResourceAllocation
      enabled: true
managerConfig:
  # This text replaces the chart's whole Configuration.
  controllerManagerConfigYaml: |-
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    leaderElection:
      leaderElect: true
    integrations:
      frameworks: [batch/job, pod, deployment, statefulset]
    # The operator's own pods must be able to start while Kueue's webhook is down.
    managedJobsNamespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, kueue-system, rbln-system]
    # Quota knows nothing of blocks, so an admitted Job may find no room. It then goes back to the queue.
    waitForPodsReady:
      timeout: 10m
    # Claims and limits draw on the same quota.
    resources:
      deviceClassMappings:
        - name: rebellions.ai/npu
          deviceClassNames: [npu.rebellions.ai]
