# A policy written by hand for the CRD of the vendor's chart 0.7.0, with the fields that are new since 0.5.0.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: by-hand
spec:
  workloadType: vm-passthrough
  deviceConfigManager:
    enabled: true
    registry: docker.io
    version: v0.1.0
    env: [{name: EXAMPLE, value: "1"}]
    logging: {level: debug, format: text}
    tolerations: [{operator: Exists}]
    updateStrategy: {type: OnDelete}
  devicePlugin: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}}
  draKubeletPlugin: {updateStrategy: {rollingUpdate: {maxUnavailable: 2}}}
  sandboxDevicePlugin: {updateStrategy: {type: OnDelete}}
  metricsExporter: {updateStrategy: {type: OnDelete}}
  npuFeatureDiscovery: {updateStrategy: {type: OnDelete}}
  containerToolkit: {updateStrategy: {type: OnDelete}}
  validator: {updateStrategy: {type: OnDelete}}
  driver:
    upgradePolicy:
      autoUpgrade: true
      podDeletion: {deleteEmptyDirData: true}
      podRestartTimeoutSeconds: 0
