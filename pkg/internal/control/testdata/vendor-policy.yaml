# A policy written by hand for the vendor's CRD, which makes each enabled true that is left out.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: by-hand
spec:
  devicePlugin: {registry: docker.io, image: rebellions/k8s-device-plugin, version: v0.4.2}
  metricsExporter: {image: rebellions/rbln-metrics-exporter}
  npuFeatureDiscovery: {}
  sandboxDevicePlugin: {}
  vfioManager: {driverManager: {version: v0.2.1}}
  containerToolkit:
    env: [{name: RBLN_CTK_DAEMON_SOCKET, value: /run/k3s/containerd/containerd.sock}, {name: HOST_ROOT, value: /elsewhere}]
    resources: {limits: {memory: 16Mi}}
  validator: {image: rebellions/rbln-npu-operator-validator}
