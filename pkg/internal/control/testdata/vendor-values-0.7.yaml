# A values file for the vendor's chart 0.7.0, with the keys that are new since 0.5.0.
driver:
  enabled: true
  instances:
    atom:
      image: {tag: 3.4.1}
    rebel100:
      image: {tag: 3.7.0}
  upgradePolicy:
    autoUpgrade: true
    npuPodDeletion: {force: false, deleteEmptyDirData: true, timeoutSeconds: 300}
    podRestartTimeoutSeconds: 1800
devicePlugin:
  enabled: true
  image: {tag: v0.6.0}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 3}}
draKubeletPlugin: {enabled: false, updateStrategy: {type: OnDelete}}
sandboxDevicePlugin: {enabled: true, updateStrategy: {}}
metricsExporter: {updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}}
npuFeatureDiscovery: {updateStrategy: {}}
containerToolkit: {updateStrategy: {}}
validator: {updateStrategy: {type: OnDelete}}
deviceConfigManager:
  enabled: true
  image: {tag: v0.1.0}
  env: []
  logging: {}
  updateStrategy: {type: OnDelete}
