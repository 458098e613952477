# Sets every key of the schema, away from its default where a working DRA install on nodes tainted
# example.com/npu:NoSchedule allows. Name the operator's real image with --set.
nameOverride: acme
workloadType: container
global: {team: ml}
enabled: true
commonLabels: {example.com/team: ml}
podLabels: {example.com/team: ml}
podAnnotations: {example.com/owner: platform}
operator:
  image: {registry: registry.test, repository: npu/operator, tag: "1.10", digest: "", pullPolicy: Never}
  imagePullSecrets: [regcred]
  replicas: 2
  resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {cpu: 1, memory: 300Mi}}
  driverImageCheck: false
  logging: {level: 2, encoder: console, timeEncoding: iso8601, develMode: true}
  metrics:
    enabled: true
    port: 9443
    serviceMonitor: {enabled: true, interval: 1m, scrapeTimeout: 20s, additionalLabels: {release: prometheus}, relabelings: [{action: labeldrop, regex: pod}]}
  securityContext: {runAsNonRoot: true, runAsUser: 4321}
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  tolerations: [{key: example.com/npu, operator: Exists, effect: NoSchedule}]
crds:
  onePassApply: false
  upgrade:
    enabled: true
    imagePullSecrets: [{name: hookcred}]
    tolerations: [{key: example.com/npu, operator: Exists, effect: NoSchedule}]
    resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 256Mi}}
    logging: {level: debug, format: text}
canary: {node: ""}
handBack: false
uninstall:
  force: false
  argoCD: false
podDefaults:
  labels: {example.com/team: ml}
  annotations: {example.com/owner: platform}
  tolerations: [{key: example.com/npu, operator: Exists, effect: NoSchedule}]
  priorityClassName: system-cluster-critical
agent:
  resources: {requests: {memory: 96Mi}, limits: {memory: 1Gi}}
  nodeSelector: {kubernetes.io/os: linux}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2, maxSurge: 0%}}
  env: [{name: OTEL_SERVICE_NAME, value: npu}]
driver:
  enabled: true
  forceRemoval: true
  image: {registry: registry.test, repository: npu/rbln-driver, tag: "3.0.0", pullPolicy: Never}
  imagePullSecrets: [portalcred]
  smd:
    image: {registry: registry.test, repository: npu/rbln-smd}
  manager:
    image: {registry: docker.io, repository: rebellions/rbln-k8s-driver-manager, tag: v0.2.2, pullPolicy: Always}
    imagePullSecrets: [managercred]
    env: [{name: ENABLE_AUTO_DRAIN, value: "false"}]
    resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/old: "yes"}
  nodeAffinity: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: example.com/driver, operator: Exists}]
  annotations: {example.com/driver: noted}
  env: [{name: EXAMPLE_DRIVER, value: "1"}]
  priorityClassName: system-node-critical
  resources: {requests: {cpu: 10m, memory: 16Mi}}
  deployDefault: true
  instances:
    canary:
      nodeSelector: {kubernetes.io/os: linux, example.com/canary: "true"}
      image: {registry: registry.test, repository: npu/rbln-driver, tag: "3.10", pullPolicy: IfNotPresent}
      imagePullSecrets: [canarycred]
      smd:
        image: {registry: registry.test, repository: canary/rbln-smd}
      manager:
        image: {registry: docker.io, repository: rebellions/rbln-k8s-driver-manager, tag: v0.2.2, pullPolicy: Always}
        imagePullSecrets: [managercred]
        env: [{name: ENABLE_AUTO_DRAIN, value: "true"}]
        resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
      tolerations: [{key: example.com/canary, operator: Exists}]
      annotations: {example.com/canary: noted}
      env: [{name: EXAMPLE_DRIVER, value: "2"}]
      priorityClassName: system-cluster-critical
      resources: {requests: {cpu: 0.02}}
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 0
    waitForCompletion: {podSelector: app=training, timeoutSeconds: 60}
    npuPodDeletion: {force: true, deleteEmptyDirData: true, timeoutSeconds: 0}
    podRestartTimeoutSeconds: 1800
    drain: {enable: true, force: true, deleteEmptyDirData: true, podSelector: app=serving, timeoutSeconds: 0}
    reboot:
      enable: true
      rebootTimeoutSeconds: 600
      image: {registry: docker.io, image: rebellions/rbln-node-reboot, version: v1.0.0}
devicePlugin:
  enabled: false
  useGenericResourceName: false
  otlpEndpoint: 127.0.0.1:4317
  kubeletDevicePluginsDirectoryPath: /var/lib/kubelet/device-plugins/
  kubeletPodResourcesDirectoryPath: /var/lib/kubelet/pod-resources
  logging: {level: debug, format: text}
  image: {registry: docker.io, repository: rebellions/k8s-device-plugin, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [device-plugin-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/device-plugin: "yes"}
  annotations: {example.com/device-plugin: noted}
  tolerations: [{key: example.com/device-plugin, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  resourceList: [{resourceName: ATOM}]
  hostBinPath: /usr/bin
draKubeletPlugin:
  enabled: true
  driverName: npu.rebellions.ai
  kubeletRegistrarDirectoryPath: /var/lib/kubelet/plugins_registry/
  kubeletPluginsDirectoryPath: /var/lib/kubelet/plugins/
  healthcheckPort: 51516
  logging: {level: debug, format: text}
  image: {registry: docker.io, repository: rebellions/k8s-dra-driver-npu, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [dra-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/dra: "yes"}
  annotations: {example.com/dra: noted}
  tolerations: [{key: example.com/dra, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
containerToolkit:
  enabled: true
  refreshInterval: 2s
  env: [{name: EXAMPLE_TOOLKIT, value: "1"}]
  image: {registry: docker.io, repository: rebellions/rbln-container-toolkit, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [toolkit-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/toolkit: "yes"}
  annotations: {example.com/toolkit: noted}
  tolerations: [{key: example.com/toolkit, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
npuFeatureDiscovery:
  enabled: true
  logging: {level: debug, format: text}
  image: {registry: docker.io, repository: rebellions/rbln-npu-feature-discovery, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [discovery-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/discovery: "yes"}
  annotations: {example.com/discovery: noted}
  tolerations: [{key: example.com/discovery, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
validator:
  env: [{name: EXAMPLE_VALIDATOR, value: "1"}]
  driver:
    env: [{name: EXAMPLE_DRIVER_CHECK, value: "1"}]
  toolkit:
    env: [{name: EXAMPLE_TOOLKIT_CHECK, value: "1"}]
  image: {registry: docker.io, repository: rebellions/rbln-npu-operator-validator, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [validator-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  plugin: {env: [{name: WITH_WORKLOAD, value: "true"}]}
  vfioPCI: {env: [{name: WITH_WAIT, value: "true"}]}
deviceClasses:
  perFamily: true
claimTemplates:
  namespaces: [default, kube-public]
  shapes: [2, {npus: 8, product: RBLN-CA25}, {npus: 4, family: atom, name: one-card}, {npus: 4, nics: 2, nicClass: roce, rdma: false}]
scheduling: {packing: {enabled: false}, preemption: {enabled: false}}
health:
  eviction: {enabled: true, force: true, after: 10m}
  removeStartupTaint: true
admissionWebhook: {enabled: true, port: 10443}
admissionPolicy:
  enabled: true
monitoring:
  prometheusRule: {enabled: true, additionalLabels: {release: rules}, hotCelsius: 78}
  dashboard: {enabled: true, namespace: default, labels: {example.com/board: "yes"}, annotations: {grafana_folder: NPUs}}
metricsExporter:
  serviceMonitor: {enabled: true, interval: 15s, scrapeTimeout: 5s, additionalLabels: {release: agents}, relabelings: [{action: labeldrop, regex: endpoint}]}
  enabled: true
  logging: {level: debug, format: text}
  image: {registry: docker.io, repository: rebellions/rbln-metrics-exporter, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [exporter-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/exporter: "yes"}
  annotations: {example.com/exporter: noted}
  tolerations: [{key: example.com/exporter, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
sandboxDevicePlugin:
  enabled: true
  logging: {level: debug, format: text}
  image: {registry: docker.io, repository: rebellions/sandbox-device-plugin, tag: v0.2.2, pullPolicy: Always}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  imagePullSecrets: [sandbox-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/sandbox: "yes"}
  annotations: {example.com/sandbox: noted}
  tolerations: [{key: example.com/sandbox, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  resourceList: [{resourceName: ATOM_CA25_PT}]
  vfioChecker: {enabled: true}
deviceConfigManager:
  enabled: true
  image: {registry: docker.io, repository: rebellions/rbln-device-config-manager, tag: v0.1.0, pullPolicy: Always}
  updateStrategy: {type: OnDelete}
  imagePullSecrets: [config-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/config: "yes"}
  annotations: {example.com/config: noted}
  tolerations: [{key: example.com/config, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  env: [{name: EXAMPLE_CONFIG, value: "1"}]
  logging: {level: debug, format: text}
vfioManager:
  enabled: true
  image: {registry: docker.io, repository: rebellions/rbln-vfio-manager, tag: v0.2.2, pullPolicy: Always}
  imagePullSecrets: [vfio-cred]
  resources: {requests: {cpu: 20m, memory: 20Mi}, limits: {cpu: 30m, memory: 24Mi}}
  labels: {example.com/vfio: "yes"}
  annotations: {example.com/vfio: noted}
  tolerations: [{key: example.com/vfio, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  driverManager:
    image: {registry: docker.io, repository: rebellions/rbln-k8s-driver-manager, tag: v0.2.2, pullPolicy: Always}
    env: [{name: ENABLE_AUTO_DRAIN, value: "false"}]
nfd:
  enabled: true
node-feature-discovery: {worker: {tolerations: [{operator: Exists}]}}
rds:
  enabled: true
  deviceSelection: [{nodeName: node1, targetBDFs: ["0000:08:00.0"]}]
  namespaces: [default]
daemonsets:
  labels: {example.com/old: "yes"}
  annotations: {example.com/old: noted}
  tolerations: [{key: example.com/old, operator: Exists}]
  priorityClassName: old
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/retired, operator: DoesNotExist}]}]}}}
  updateStrategy: OnDelete
  rollingUpdate: {maxUnavailable: "1"}
name: rbln
namespace: elsewhere
rblnDaemon: {enabled: true}
