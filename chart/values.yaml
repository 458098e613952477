# An empty value means the default. `make generate` makes values.schema.json and docs/reference/values.md from
# this file: @type names a type that the key and its default do not tell, and @unused says why a
# value is accepted and has no effect.

# Prefix of the CRD Job's name and, unless it is the default, of the controller's. The pods on nodes keep
# their names, since renaming the agent would take it from under its holders.
# @type name
nameOverride: rbln-npu-operator
# What the NPUs are used by, on nodes without the label rebellions.ai/npu.workload.config.
# vm-passthrough needs vfioManager.enabled or deviceConfigManager.enabled, and sandboxDevicePlugin.enabled or DRA.
# @type container|vm-passthrough
workloadType: container
# Labels of every object that the chart renders, and of every pod.
# @type strings
commonLabels: {}
# Labels of every pod: the controller's, the hooks' and those on the nodes. podDefaults.labels wins on the nodes.
# @type strings
podLabels: {}
# Annotations of every pod. podDefaults.annotations wins on the nodes.
# @type strings
podAnnotations: {}

operator:
  # The one image of the controller and the agent. A chart from `make release` names its own. In a
  # checkout, build one with `make push IMAGE=<registry>/<repository>:<tag>` and name it here.
  image:
    # Host of the registry, such as registry.example.com:5000.
    registry: ""
    # Path in the registry, such as npu/rbln-npu-operator. Required.
    repository: ""
    # Required. Quote a tag that looks like a number.
    tag: ""
    # Pins the image, as sha256:HEX. The tag is then optional.
    digest: ""
    # Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace with which that image is pulled.
  imagePullSecrets: []
  # Controller pods. One leads and the others stand by. All serve the admission webhooks.
  replicas: 1
  # Resources of the controller.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      cpu: "2"
      memory: 1Gi
  # Asks the registry for each driver image before a rollout. Only a 404 blocks, and only that pool.
  driverImageCheck: true
  logging:
    # error, info, debug, panic, or a number N for detail up to V(N).
    # @type level
    level: info
    # json or console.
    # @type json|console
    encoder: json
    # rfc3339nano, rfc3339, iso8601, epoch, millis or nanos.
    # @type rfc3339nano|rfc3339|iso8601|epoch|millis|nanos
    timeEncoding: rfc3339nano
    # Logs source lines and whole objects, with any secret in their env. Not for production.
    develMode: false
  metrics:
    # Serves the controller's metrics over HTTPS, to tokens bound to the ClusterRole rbln-metrics-reader.
    enabled: true
    # Of the controller and of its Service.
    # @type port
    port: 8443
    serviceMonitor:
      # Has the Prometheus operator scrape the controller. Rendered only where its CRD exists.
      enabled: false
      # Time between scrapes.
      interval: 30s
      # At most the interval.
      scrapeTimeout: 10s
      # Labels by which your Prometheus selects ServiceMonitors, such as {release: prometheus}.
      additionalLabels: {}
      # Further relabelings of the targets.
      # @type list
      relabelings: []
  # Security context of the controller's pod.
  securityContext:
    runAsNonRoot: true
  # Affinity of the controller.
  affinity: {}
  # Tolerations of the controller.
  tolerations: []

admissionWebhook:
  # Converts the NPUs in pods' limits into aligned claims, holds a ResourceQuota over every route, and warns of
  # large plain counts. See docs/operate/admission.md. With false, limits need Kubernetes 1.36 on nodes that use DRA.
  enabled: true
  # Of the controller and of its Service. The API server must be able to reach it, and private clusters' firewalls
  # usually allow this one, which is also the kubelet's.
  # @type port
  port: 10250

crds:
  # For `helm template | kubectl apply` only: the controller's pod applies the policy and the drivers, which
  # kubectl cannot create in the same pass as their CRDs.
  onePassApply: false
  upgrade:
    # Runs a Job that brings the CRDs up to date before an install or upgrade.
    enabled: true
    # Of that Job, beside the operator's: names, or {name: regcred}.
    # @type references
    imagePullSecrets: []
    # Of that Job.
    tolerations: []
    # Of that Job.
    resources: {}
    logging:
      # error, warning, info or debug.
      level: info
      # json or text.
      format: json

canary:
  # Makes this release a canary: it runs the agent on this one node, beside the vendor's operator, and
  # installs nothing else. It needs a namespace of its own, and --skip-crds.
  node: ""

# The step before `helm rollback` to the vendor's release: withdraws all NPUs, waits until no pod holds
# one, and takes the operator off the nodes. The policy's condition HandedBack says when that is done.
handBack: false

uninstall:
  # Lets `helm uninstall` go on while pods hold NPUs. They then cannot terminate cleanly.
  force: false
  # Renders the uninstall Job without a cluster too, for Argo CD 3.4 or later to run when the Application is deleted.
  argoCD: false

# Settings of the agent's, the driver's and RSMD's pods. Reboot pods get the labels and annotations.
podDefaults:
  # Added to the pods' own labels.
  labels: {}
  # Annotations of the pods.
  annotations: {}
  # Needed where NPU nodes are tainted. Cordons and node conditions are tolerated anyway.
  tolerations: []
  # Empty means system-node-critical.
  priorityClassName: ""

# The one pod on each NPU node. See docs/reference/reference.md for how the components' settings merge into it.
agent:
  # Wins over the components' requests, and is the only source of limits. Without either: 50m and 64Mi, and no limit.
  resources: {}
  # Nodes that get the agent. It leaves one that stops matching once no pod holds an NPU there.
  nodeSelector: {}
  updateStrategy:
    # RollingUpdate or OnDelete. Empty means that of devicePlugin or draKubeletPlugin, or else RollingUpdate.
    # @type RollingUpdate|OnDelete
    type: ""
    rollingUpdate:
      # Agents that restart at once: a number or a percentage. Empty means that of devicePlugin or
      # draKubeletPlugin, or else 10%.
      # @type share
      maxUnavailable: ""
      # Must be 0: two agents on a node could hand out an NPU twice.
      # @type share
      maxSurge: 0
  # More environment variables of the agent, as in a container's env: OTEL_* for traces, say.
  env: []

# The kernel driver and RSMD. See docs/operate/drivers.md.
driver:
  # Installs them on NPU nodes that have no driver of their own.
  enabled: false
  image:
    # Host of the registry.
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
      # Host of the registry.
      registry: repo.rebellions.ai
      # Path in the registry. The tag is the driver's.
      repository: rebellions/rbln-smd
  # @unused the operator's own image does the driver-manager's job
  manager:
    image: {}
    imagePullSecrets: []
    env: []
    resources: {}
  # @unused older key: use podDefaults.labels
  labels: {}
  # Older key. Refused unless empty, since ignoring it would put the driver on more nodes: use nodeSelector.
  # @type any
  nodeAffinity: null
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
  # Lets an upgrade remove an RBLNDriver, and so its pods, while NPUs on its nodes are in use.
  forceRemoval: false
  # Creates the RBLNDriver rbln-driver, for the nodes that no instance selects.
  deployDefault: true
  # More RBLNDrivers, named rbln-driver-<key>. Each needs a nodeSelector, and inherits the rest from
  # above: image, imagePullSecrets, smd, manager, tolerations, annotations, env, priorityClassName
  # and resources. Maps merge, and lists replace. The keys atom and rebel100 select their NPU family
  # if they have no nodeSelector. null drops an instance.
  # @type instances
  instances: {}
  # How nodes move to another driver. See docs/operate/drivers.md.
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
    # Limit on the wait for a node's new driver pod. 0 means no limit. Empty means 2100: the 30 minutes
    # that the pod has to start, and time for the pull.
    # @type count
    podRestartTimeoutSeconds: null
    # Drain of the whole node.
    drain:
      # Drains the whole node.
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
      # Reboots the node once the new driver is up.
      enable: false
      # 0 means no limit.
      rebootTimeoutSeconds: 0
      # @unused the operator's own image reboots the node
      image:
        registry: ""
        image: ""
        # @type text
        version: ""

# The two `enabled` values choose the API of nodes that have no label rebellions.ai/npu.api.
# Both unset: the controller chooses once for the cluster. One true: that API. One false: the
# other. Both false: no NPUs are offered. Both true is refused. See docs/operate/choosing-an-api.md.
devicePlugin:
  # Offers NPUs as an extended resource, through the kubelet's device plugin API.
  # @type boolean
  enabled: null
  # true: rebellions.ai/npu. false: a resource name for each family.
  useGenericResourceName: true
  # OTLP gRPC collector for traces of either API: host:port (no TLS), or an http(s) URL.
  # @type text
  otlpEndpoint: ""
  # Host directory for device plugins' sockets. It does not move with the kubelet's --root-dir.
  kubeletDevicePluginsDirectoryPath: /var/lib/kubelet/device-plugins
  # Host directory of the kubelet's PodResources socket. Empty means pod-resources beside
  # draKubeletPlugin.kubeletRegistrarDirectoryPath.
  kubeletPodResourcesDirectoryPath: ""
  logging:
    # error, warning, info, debug or trace, for the agent's device plugin. Empty means info.
    level: ""
    # json or text. Empty means json.
    format: ""
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # Fills in what agent.updateStrategy leaves empty, and has the same keys.
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # Restricts where the agent runs.
  affinity: {}
  # @unused older key: resource names are not configurable
  # @type any
  resourceList: null
  # @unused older key: the agent finds rbln-smi itself
  hostBinPath: ""

draKubeletPlugin:
  # Offers NPUs through Dynamic Resource Allocation, which needs Kubernetes 1.34 or later.
  # @type boolean
  enabled: null
  # Name of the DRA driver and of its DeviceClass. Change it only while no pod holds an NPU.
  driverName: npu.rebellions.ai
  # Host directory in which the kubelet looks for plugins. It moves with the kubelet's --root-dir.
  kubeletRegistrarDirectoryPath: /var/lib/kubelet/plugins_registry
  # Host directory for plugins' sockets. It moves with the kubelet's --root-dir.
  kubeletPluginsDirectoryPath: /var/lib/kubelet/plugins
  # Port of the agent's probes, on the pod's own address. 0 or less turns them off.
  # @type port
  healthcheckPort: 51515
  logging:
    # error, warning, info, debug or trace, for the agent's DRA plugin. Empty means info.
    level: ""
    # json or text. Empty means json.
    format: ""
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # Fills in what agent.updateStrategy leaves empty, and has the same keys.
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # Restricts where the agent runs.
  affinity: {}

# See docs/start/install.md#cdi-in-the-container-runtime.
containerToolkit:
  # Switches CDI on in the container runtime where DRA needs it. false leaves the runtime alone, and
  # takes the libraries from the vendor's CDI spec if there is one.
  enabled: true
  # How often the list of libraries is refreshed: 0s for never, or 100ms or more.
  # @type text
  refreshInterval: 5s
  # Added to the agent's, such as RBLN_CTK_DAEMON_SOCKET and RBLN_CTK_DAEMON_CONFIG_PATH.
  env: []
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # Restricts where the agent runs.
  affinity: {}

npuFeatureDiscovery:
  # Labels nodes with npu.product and driver-version.*.
  enabled: true
  logging:
    # error, warning, info, debug or trace, for the agent's device discovery. Empty means info.
    level: ""
    # json or text. Empty means json.
    format: ""
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # @unused it would also decide where NPUs are offered: use agent.nodeSelector
  affinity: {}

# The checks that a node passes before it is ready. They always run, in the agent.
validator:
  # Added to the agent's.
  env: []
  driver:
    # Added to the agent's.
    env: []
  toolkit:
    # Added to the agent's.
    env: []
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # @unused older key: no test workload is run
  # @type any
  plugin: null
  # @unused older key: the agent checks the binding itself
  # @type any
  vfioPCI: null

deviceClasses:
  # Adds the classes atom.<driverName> and rebel100.<driverName>. With admission off, a ResourceQuota counts each
  # class separately, so a quota must then cover all three.
  perFamily: false

# ResourceClaimTemplates for aligned blocks of NPUs. They need Kubernetes 1.34. See docs/use/shapes.md.
claimTemplates:
  # Namespaces that get a template for each shape. They must exist.
  # @type namespaces
  namespaces: []
  # Each is a number of NPUs, or a map with npus and any of product, family, name, nics, nicClass and rdma, such as
  # {npus: 8, product: RBLN-CA25} or {npus: 4, nics: 2}.
  # @type shapes
  shapes: [1, 2, 4, 8, 16, 32]

# Rebellions Direct Storage. See docs/operate/direct-storage.md.
rds:
  # Binds the listed drives on the nodes that have the label rebellions.ai/rds.present=true. Needs driver.enabled.
  enabled: false
  # Each node's drives, as in {nodeName: node1, targetBDFs: ["0000:08:00.0"]}. Binding wipes a drive. No other drive is bound.
  # @type drives
  deviceSelection: []
  # The namespaces that share the drives, or ["*"] for all. With none, a node's drives stay with the first namespace that uses them.
  # @type names
  namespaces: []

# See docs/operate/scheduling.md. Both parts are for DRA, and need admissionWebhook.enabled.
scheduling:
  packing:
    # Steers NPU pods toward few nodes, so that whole blocks stay free for large jobs.
    enabled: true
  preemption:
    # Evicts pods of lower priority for a pod that lacks NPUs, honouring their disruption budgets.
    enabled: true

# See docs/operate/health.md.
health:
  eviction:
    # Evicts the pods on an NPU that stays dead, if a controller will replace them, honouring
    # their disruption budgets.
    enabled: true
    # Also evicts pods that nothing may replace: bare pods, those of a Job with no retry left,
    # and virtual machines.
    force: false
    # How long the NPU must have been dead, such as 90s, 5m or 1h30m.
    # @type text
    after: 5m
  # Removes the taint rebellions.ai/npu-not-ready from a node once its NPUs are usable.
  removeStartupTaint: false

admissionPolicy:
  # Confines each agent to its own node's ResourceSlices and RBLNNode, keeps tenants from deleting
  # a claim under a running pod, and lets eviction move a named claim off a dead NPU.
  # Unset: on from Kubernetes 1.30. Without a cluster, give
  # `helm template` --kube-version or set this.
  # @type boolean
  enabled: null

# The agent's metrics. See docs/operate/monitoring.md.
metricsExporter:
  # Serves them on port 9090, behind the Service rbln-metrics-exporter-service.
  enabled: true
  logging:
    # error, warning, info, debug or trace, for the agent's exporter. Empty means info.
    level: ""
    # json or text. Empty means json.
    format: ""
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # @unused it would also decide where NPUs are offered: use the label rebellions.ai/npu.deploy.metrics-exporter
  affinity: {}
  serviceMonitor:
    # Has the Prometheus operator scrape the agents. Rendered only where its CRD exists.
    enabled: false
    # Time between scrapes.
    interval: 30s
    # At most the interval.
    scrapeTimeout: 10s
    # Labels by which your Prometheus selects ServiceMonitors, such as {release: prometheus}.
    additionalLabels: {}
    # Further relabelings of the targets.
    # @type list
    relabelings: []

monitoring:
  prometheusRule:
    # Gives the Prometheus operator the alert rules. Rendered only where its CRD exists.
    enabled: false
    # Labels by which your Prometheus selects rules, such as {release: prometheus}.
    additionalLabels: {}
    # A chip that stays above this temperature for five minutes raises RBLNChipHot.
    hotCelsius: 85
  dashboard:
    # Puts the dashboard in a ConfigMap for Grafana's sidecar.
    enabled: false
    # Of that ConfigMap, if the sidecar does not watch the release's. It must exist.
    namespace: ""
    # Of that ConfigMap, beside or over grafana_dashboard: "1".
    labels: {}
    # Of that ConfigMap, such as the sidecar's folder.
    annotations: {}

sandboxDevicePlugin:
  # VM nodes offer their NPUs as resources such as rebellions.ai/RBLN-CA25_PF. Without it, those that
  # would use DRA for containers use it for VMs.
  enabled: false
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # @unused it would take the agent off the container nodes: use the label rebellions.ai/npu.deploy.sandbox-device-plugin
  affinity: {}
  logging:
    # Stands in for an empty devicePlugin.logging.level: one part of the agent is both plugins.
    level: ""
    # Stands in for an empty devicePlugin.logging.format.
    format: ""
  # @unused older key: resource names are not configurable
  # @type any
  resourceList: null
  # @unused older key: the agent checks the binding itself
  # @type any
  vfioChecker: null

# The vendor's successor to vfioManager. The agent creates no virtual functions: see docs/use/virtual-machines.md.
deviceConfigManager:
  # Does the same as vfioManager.enabled. Either one is enough.
  enabled: false
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # @unused it would pace the restarts of the whole agent: use agent.updateStrategy
  # @type updateStrategy
  updateStrategy: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # @unused it would take the agent off the container nodes: use the label rebellions.ai/npu.deploy.device-config-manager
  affinity: {}
  # @unused the agent reads none of that program's variables: use agent.env
  env: []
  # @unused the agent has no separate log for binding NPUs
  logging:
    level: ""
    format: ""

vfioManager:
  # The agent binds the NPUs of VM nodes to vfio-pci, and gives them back when a node returns to containers.
  enabled: false
  # @unused the agent does this job, so the image is never pulled
  image: {}
  # Added to the agent's.
  imagePullSecrets: []
  resources:
    # Added up into the agent's requests.
    requests: {}
    # @unused a limit sized for this part would starve the agent: use agent.resources
    limits: {}
  # Added to the agent's.
  labels: {}
  # Added to the agent's.
  annotations: {}
  # Added to the agent's.
  tolerations: []
  # @unused it would take the agent off the container nodes: use the label rebellions.ai/npu.deploy.vfio-manager
  affinity: {}
  # @unused the agent unbinds each NPU, and unloads no driver
  driverManager:
    image: {}
    env: []

nfd:
  # @unused discovery is built in, and a Node Feature Discovery of your own is used if it is there
  enabled: false
# @unused no subchart is installed
# @type any
node-feature-discovery: null

# Older name of podDefaults, whose keys win where both are set.
daemonsets:
  # As in podDefaults.
  labels: {}
  # As in podDefaults.
  annotations: {}
  # As in podDefaults.
  tolerations: []
  # As in podDefaults.
  priorityClassName: ""
  # @unused older key: use agent.nodeSelector
  affinity: {}
  # @unused older key: use agent.updateStrategy
  # @type any
  updateStrategy: null
  # @unused older key: use agent.updateStrategy
  # @type any
  rollingUpdate: null
# @unused older key: use nameOverride
name: ""
# @unused older key: everything goes to the release's namespace
# @type any
namespace: null
# @unused older key: RSMD comes with driver.enabled
# @type any
rblnDaemon: null
