apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata: {name: rbln-cluster-policy}
spec:
  devicePlugin: {enabled: {{ .Values.devicePlugin.enabled }}}
  draKubeletPlugin: {enabled: {{ .Values.draKubeletPlugin.enabled }}}
---
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata: {name: rbln-driver}
spec: {registry: {{ .Values.driver.image.registry }}, version: {{ quote .Values.driver.image.tag }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller-manager}
---
# Its pod only waits. The test plays the operator for as long as the Deployment has this image.
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller-manager}
spec:
  selector:
    matchLabels: {control-plane: controller-manager, app.kubernetes.io/instance: {{ .Release.Name }}}
  template:
    metadata:
      labels: {control-plane: controller-manager, app.kubernetes.io/instance: {{ .Release.Name }}}
    spec:
      serviceAccountName: controller-manager
      containers: [{name: manager, image: "example.com/rbln/npu-probe:1", args: [pause]}]
{{- if .Values.nfd.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-node-feature-discovery-worker
  labels: {app.kubernetes.io/name: node-feature-discovery}
spec:
  selector:
    matchLabels: {role: worker}
  template:
    metadata:
      labels: {role: worker}
    spec:
      nodeSelector: {example.com/nowhere: "true"}
      containers: [{name: worker, image: "example.com/rbln/npu-probe:1", args: [pause]}]
{{- end }}
