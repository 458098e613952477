# Objects as release 0.1.0 stores them. Every later CRD must take them without losing a field,
# so never edit this file: add one for a new release.
apiVersion: v1
kind: List
items:
  - apiVersion: rebellions.ai/v1beta1
    kind: RBLNClusterPolicy
    metadata: {name: stored}
    spec:
      workloadType: container
      podDefaults: {labels: {team: ml}, annotations: {note: x}, tolerations: [{operator: Exists}], priorityClassName: high}
      agent: {env: [{name: A, value: b}]}
      deviceClasses: {perFamily: true}
      health: {eviction: {enabled: true, after: 5m0s}, removeStartupTaint: true}
      devicePlugin: {enabled: false, useGenericResourceName: true, otlpEndpoint: "collector:4317", kubeletDevicePluginsDirectoryPath: /k/d}
      draKubeletPlugin: {enabled: true, driverName: npu.rebellions.ai, healthcheckPort: 0, kubeletRegistrarDirectoryPath: /k/r, kubeletPluginsDirectoryPath: /k/p}
      driver:
        upgradePolicy:
          autoUpgrade: true
          maxParallelUpgrades: 0
          waitForCompletion: {podSelector: app=train, timeoutSeconds: 60}
          podDeletion: {force: true, deleteEmptyDirData: true, timeoutSeconds: 0}
          drain: {enable: true, force: true, deleteEmptyDirData: true, podSelector: a=b, timeoutSeconds: 300}
          reboot: {enable: true, rebootTimeoutSeconds: 600, image: {registry: registry.test, image: reboot, version: v1}}
    status:
      state: ready
      namespace: rbln-system
      observedGeneration: 1
      api: {default: dra, reason: chosen, recorded: dra}
      workloads: [{type: container, nodeCount: 1, componentCount: 1, readyCount: 1, state: ready}]
      components: [{name: rbln-node, namespace: rbln-system, workloadType: container, state: ready, desired: 1, ready: 1}]
      conditions: [{type: Ready, status: "True", reason: AllActiveWorkloadsReady, message: ready, lastTransitionTime: "2026-01-01T00:00:00Z"}]
  - apiVersion: rebellions.ai/v1alpha1
    kind: RBLNDriver
    metadata: {name: stored}
    spec:
      registry: registry.test
      image: rebellions/rbln-driver
      version: 3.2.2
      imagePullPolicy: IfNotPresent
      imagePullSecrets: [drivercred]
      manager: {registry: registry.test, image: manager, version: v0.2.2, imagePullPolicy: Always, imagePullSecrets: [a]}
      smd: {registry: registry.test, image: rebellions/rbln-smd}
      nodeSelector: {team: ml}
      tolerations: [{key: npu, operator: Exists}]
      annotations: {note: x}
      env: [{name: RBLN_DRIVER_LOG_LEVEL, value: debug}]
      resources: {requests: {cpu: 250m}, limits: {memory: 1Gi}}
      priorityClassName: system-node-critical
    status:
      state: notReady
      namespace: rbln-system
      desiredNodes: 2
      readyNodes: 1
      nodePools: [{name: stored-atom-ubuntu22.04-6.8.0-90-generic, desired: 2, ready: 1, state: progressing}]
      smd: {desired: 2, ready: 2, state: ready}
      waitingNodes: [{name: npu2, state: upgrade-required, message: waiting for a slot}]
      conditions: [{type: Ready, status: "False", reason: DriverPoolNotReady, message: waiting, lastTransitionTime: "2026-01-01T00:00:00Z"}]
  - apiVersion: rebellions.ai/v1alpha1
    kind: RBLNNode
    metadata: {name: stored}
    spec: {api: dra, apiReason: chosen, outOfService: npu-0000-06-00-0, withdrawal: upgrade, permittedDriver: 0123456789abcdef}
    status:
      observedGeneration: 1
      bootID: boot-1
      product: RBLN-CA25
      family: atom
      driverVersion: 3.2.2
      driver: {source: container, id: fedcba9876543210, version: 3.2.2, waiting: holders}
      os: {id: ubuntu, versionID: "22.04"}
      api: dra
      npus: 1
      healthy: 0
      free: 0
      devices: [{name: npu-0000-05-00-0, product: RBLN-CA25, position: 0, card: S1, healthy: false, free: false, reason: fault, deadSince: "2026-01-01T00:00:00Z"}]
      holders: [{kind: Claim, namespace: ml, name: job, devices: [npu-0000-05-00-0]}]
      conditions: [{type: Withdrawn, status: "False", reason: Held, message: ml/job, lastTransitionTime: "2026-01-01T00:00:00Z"}]
