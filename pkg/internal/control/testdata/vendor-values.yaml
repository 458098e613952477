# A values file for the vendor's chart 0.5.0, with its defaults spelled out.
nameOverride: rbln-npu-operator
workloadType: container
nfd: {enabled: false}
podDefaults: {labels: {}, annotations: {}, tolerations: [], priorityClassName: ""}
crds:
  upgrade: {enabled: true, imagePullSecrets: [], tolerations: [], resources: {}, logging: {level: info, format: json}}
operator:
  image: {registry: docker.io, repository: rebellions/rbln-npu-operator, tag: "", pullPolicy: IfNotPresent}
  replicas: 1
  resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {cpu: 500m, memory: 256Mi}}
  metrics:
    enabled: true
    port: 8443
    serviceMonitor: {enabled: false, interval: 30s, scrapeTimeout: 10s, additionalLabels: {}, relabelings: []}
  logging: {level: info, encoder: json, timeEncoding: rfc3339nano, develMode: false}
  driverImageCheck: true
  securityContext: {runAsNonRoot: true}
  affinity: {}
  tolerations: []
driver:
  enabled: false
  image: {registry: repo.rebellions.ai, repository: rebellions/rbln-driver, tag: 3.2.2, pullPolicy: IfNotPresent}
  imagePullSecrets: [drivercred]
  manager:
    image: {registry: docker.io, repository: rebellions/rbln-k8s-driver-manager, tag: v0.2.2, pullPolicy: IfNotPresent}
    imagePullSecrets: []
  smd:
    image: {registry: repo.rebellions.ai, repository: rebellions/rbln-smd}
  nodeSelector: {}
  tolerations: []
  annotations: {}
  env: []
  priorityClassName: ""
  resources: {}
  deployDefault: true
  instances: {}
  upgradePolicy:
    autoUpgrade: false
    maxParallelUpgrades: 1
    waitForCompletion: {podSelector: "", timeoutSeconds: 0}
    npuPodDeletion: {force: false, timeoutSeconds: 300}
    drain: {enable: false, force: false, deleteEmptyDirData: false, podSelector: "", timeoutSeconds: 300}
    reboot:
      enable: false
      rebootTimeoutSeconds: 0
      image: {registry: docker.io, image: rebellions/rbln-node-reboot, version: v1.0.0}
devicePlugin:
  enabled: true
  image: {registry: docker.io, repository: rebellions/k8s-device-plugin, tag: v0.4.2, pullPolicy: IfNotPresent}
  useGenericResourceName: true
  otlpEndpoint: ""
  logging: {}
draKubeletPlugin:
  enabled: false
  image: {registry: docker.io, repository: rebellions/k8s-dra-driver-npu, tag: v0.1.2, pullPolicy: IfNotPresent}
  driverName: npu.rebellions.ai
  kubeletRegistrarDirectoryPath: /var/lib/kubelet/plugins_registry
  kubeletPluginsDirectoryPath: /var/lib/kubelet/plugins
  healthcheckPort: 51515
sandboxDevicePlugin:
  enabled: false
  image: {registry: docker.io, repository: rebellions/k8s-device-plugin, tag: v0.1.0, pullPolicy: IfNotPresent}
vfioManager:
  enabled: false
  image: {registry: docker.io, repository: rebellions/rbln-vfio-manager, tag: v1.0.0, pullPolicy: IfNotPresent}
  driverManager:
    image: {registry: docker.io, repository: rebellions/rbln-k8s-driver-manager, tag: v0.2.1, pullPolicy: IfNotPresent}
    env: []
containerToolkit:
  enabled: true
  image: {registry: docker.io, repository: rebellions/rbln-container-toolkit, tag: v0.2.3, pullPolicy: IfNotPresent}
  imagePullSecrets: []
  resources: {}
  env: []
  refreshInterval: 5s
npuFeatureDiscovery:
  enabled: true
  image: {registry: docker.io, repository: rebellions/rbln-npu-feature-discovery, tag: v0.2.1, pullPolicy: IfNotPresent}
metricsExporter:
  enabled: true
  image: {registry: docker.io, repository: rebellions/rbln-metrics-exporter, tag: v0.3.1, pullPolicy: IfNotPresent}
validator:
  image: {registry: docker.io, repository: rebellions/rbln-npu-operator-validator, tag: "", pullPolicy: IfNotPresent}
  imagePullSecrets: []
  resources: {}
  env: []
  toolkit: {env: []}
  driver: {env: []}
