operator:
  # The one image of the controller and the agent. None is published: build it with
  # `make push IMAGE=<registry>/<repository>:<tag>` and name it here.
  image:
    # Host of the registry, such as registry.example.com:5000.
    registry: ""
    # Path in the registry, such as npu/rbln-npu-operator. Required.
    repository: ""
    # Required. Quote a tag that looks like a number.
    tag: ""
    # Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace with which that image is pulled.
  imagePullSecrets: []
  # Controller pods. One leads, and the others stand by.
  replicas: 1
  # Resources of the controller.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      cpu: 500m
      memory: 256Mi
  # Asks the registry for each driver image before a rollout. Only a 404 blocks, and only that pool.
  driverImageCheck: true
  # Affinity of the controller.
  affinity: {}
  # Tolerations of the controller.
  tolerations: []

# Settings of the agent's, the driver's and RSMD's pods.
podDefaults:
  # Added to the pods' own labels.
  labels: {}
  # Annotations of the pods.
  annotations: {}
  # Needed where NPU nodes are tainted. Cordons and node conditions are tolerated anyway.
  tolerations: []
  # Empty means system-node-critical.
  priorityClassName: ""

agent:
  # More environment variables of the agent, as in a container's env: OTEL_* for traces, say.
  env: []

# The kernel driver and RSMD. See docs/drivers.md.
driver:
  # Installs them on NPU nodes that have no driver of their own.
  enabled: false
  image:
    registry: repo.rebellions.ai
    # Without the family, which is put before the last part: rebellions/atom/rbln-driver.
    repository: rebellions/rbln-driver
    # The driver's release, without kernel or OS. Quote one that looks like a number.
    tag: "3.2.2"
    # Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace with which both images are pulled.
  imagePullSecrets: [drivercred]
  smd:
    # RSMD's image. Its tag is the driver's.
    image:
      registry: repo.rebellions.ai
      repository: rebellions/rbln-smd
  # The vendor's driver-manager. Accepted and unused: the operator's own image does its job.
  manager: {}
  # Nodes of the default RBLNDriver. Empty means all.
  nodeSelector: {}
  # Of the driver and RSMD pods, beside podDefaults.tolerations.
  tolerations: []
  # Of the driver pods.
  annotations: {}
  # Of the driver container. Changing it counts as a change of driver.
  env: []
  # Empty means podDefaults.priorityClassName, or else system-node-critical.
  priorityClassName: ""
  # Of the driver container. Missing requests are 250m and 40Mi.
  resources: {}
  # Creates the RBLNDriver rbln-driver, for the nodes that no instance selects.
  deployDefault: true
  # More RBLNDrivers, named rbln-driver-<key>. Each needs a nodeSelector, and inherits the rest from
  # above: image, imagePullSecrets, smd, manager, tolerations, annotations, env, priorityClassName
  # and resources. Maps merge, and lists replace.
  instances: {}
  # How nodes move to another driver. See docs/driver-upgrades.md.
  upgradePolicy:
    # false: a node moves when you delete its driver pod, and the other keys are ignored.
    autoUpgrade: false
    # Nodes at once; 0 means no limit.
    maxParallelUpgrades: 1
    waitForCompletion:
      # Label selector of pods that may finish first. Empty skips the wait.
      podSelector: ""
      # 0 means no limit.
      timeoutSeconds: 0
    # Eviction of the pods that hold NPUs.
    npuPodDeletion:
      # Also pods that have no controller.
      force: false
      # Also pods that have an emptyDir, such as one at /dev/shm.
      deleteEmptyDirData: false
      # 0 means no limit.
      timeoutSeconds: 300
    # Drain of the whole node.
    drain:
      enable: false
      # Also pods that have no controller.
      force: false
      # Also pods that have an emptyDir.
      deleteEmptyDirData: false
      # Label selector that restricts the drain.
      podSelector: ""
      # 0 means no limit.
      timeoutSeconds: 300
    # Reboot once the new driver is up.
    reboot:
      enable: false
      # 0 means no limit.
      rebootTimeoutSeconds: 0
      # The vendor's reboot image. Accepted and unused: the operator's own image does its job.
      image: {}

# The two `enabled` values choose the API of nodes that have no label rebellions.ai/npu.api.
# Both unset: the controller chooses once for the cluster. One true: that API. One false: the
# other. Both false: no NPUs are offered. Both true is refused. See docs/choosing-an-api.md.
devicePlugin:
  # Offers NPUs as an extended resource, through the kubelet's device plugin API.
  enabled: null
  # true: rebellions.ai/npu. false: a resource name for each family.
  useGenericResourceName: true
  # OTLP gRPC collector for traces of either API: host:port (no TLS), or an http(s) URL.
  otlpEndpoint: ""
  # Host directory for device plugins' sockets. It does not move with the kubelet's --root-dir.
  kubeletDevicePluginsDirectoryPath: /var/lib/kubelet/device-plugins
  # Host directory of the kubelet's PodResources socket. Empty means pod-resources beside
  # draKubeletPlugin.kubeletRegistrarDirectoryPath.
  kubeletPodResourcesDirectoryPath: ""

draKubeletPlugin:
  # Offers NPUs through Dynamic Resource Allocation, which needs Kubernetes 1.34 or later.
  enabled: null
  # Name of the DRA driver and of its DeviceClass. Change it only while no pod holds an NPU.
  driverName: npu.rebellions.ai
  # Host directory in which the kubelet looks for plugins. It moves with the kubelet's --root-dir.
  kubeletRegistrarDirectoryPath: /var/lib/kubelet/plugins_registry
  # Host directory for plugins' sockets. It moves with the kubelet's --root-dir.
  kubeletPluginsDirectoryPath: /var/lib/kubelet/plugins
  # Port of the agent's probes, on the pod's own address. 0 or less turns them off.
  healthcheckPort: 51515

deviceClasses:
  # Adds the classes atom.<driverName> and rebel100.<driverName>. A ResourceQuota counts each
  # class separately, so a quota must then cover all three.
  perFamily: false

# See docs/health.md.
health:
  eviction:
    # Evicts the pods on an NPU that stays dead, honouring their disruption budgets.
    enabled: false
    # How long the NPU must have been dead, such as 90s, 5m or 1h30m.
    after: 5m
  # Removes the taint rebellions.ai/npu-not-ready from a node once its NPUs are usable.
  removeStartupTaint: false

admissionPolicy:
  # Confines each agent to its own node's ResourceSlices and RBLNNode. Unset: on from
  # Kubernetes 1.30. Without a cluster, give `helm template` --kube-version or set this.
  enabled: null
