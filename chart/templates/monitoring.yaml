{{- if not (include "rbln.canary" .) }}
{{- include "rbln.defaults" . }}
{{- $monitors := include "rbln.monitoringServes" (list . "ServiceMonitor") }}
{{- $monitor := .Values.operator.metrics.serviceMonitor }}
{{- if and $monitors $monitor.enabled .Values.operator.metrics.enabled }}
{{- /* OpenShift drops a ServiceMonitor that names a file of Prometheus's, so there the token comes from a Secret. */}}
{{- $openShift := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- if $openShift }}
{{- $scraper := dict "root" . "name" "rbln-metrics-scraper" }}
---
{{ include "rbln.account" $scraper }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
{{ include "rbln.metadata" (list $scraper true 0) }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper.name }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "rbln.metadata" (list $scraper false 0) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbln-metrics-reader
subjects:
  - kind: ServiceAccount
    name: {{ $scraper.name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbln-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "rbln.labelsWith" (list . "operator.metrics.serviceMonitor.additionalLabels" $monitor.additionalLabels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbln-npu-operator
      control-plane: controller-manager
  endpoints:
    - port: https
      path: /metrics
      scheme: https
      {{- if $openShift }}
      authorization:
        credentials: {name: rbln-metrics-scraper, key: token}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      # Each controller signs its own certificate when it starts.
      tlsConfig: {insecureSkipVerify: true}
      {{- include "rbln.scrapeTiming" (list "operator.metrics.serviceMonitor" $monitor) | trim | nindent 6 }}
      {{- with $monitor.relabelings }}
      relabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- $monitor = .Values.metricsExporter.serviceMonitor }}
{{- if and $monitors $monitor.enabled (ne (include "rbln.bool" (list "metricsExporter.enabled" .Values.metricsExporter.enabled)) "false") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rbln-metrics-exporter
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "rbln.labelsWith" (list . "metricsExporter.serviceMonitor.additionalLabels" $monitor.additionalLabels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbln-npu-operator
      app.kubernetes.io/component: rbln-metrics-exporter
  endpoints:
    - port: metrics
      path: /metrics
      scheme: http
      honorLabels: true
      {{- include "rbln.scrapeTiming" (list "metricsExporter.serviceMonitor" $monitor) | trim | nindent 6 }}
      relabelings:
        # So that `up` names the node too.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: hostname}
        # These name a chip's holder. A series without one would get the agent's.
        - {action: labeldrop, regex: namespace|pod|container}
        {{- with $monitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- $rule := .Values.monitoring.prometheusRule }}
{{- if and $rule.enabled (include "rbln.monitoringServes" (list . "PrometheusRule")) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rbln-npu-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "rbln.labelsWith" (list . "monitoring.prometheusRule.additionalLabels" $rule.additionalLabels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "(rbln_npu_temperature) > 85" (printf "(rbln_npu_temperature) > %d" (int $rule.hotCelsius)) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- $dashboard := .Values.monitoring.dashboard }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbln-npu-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ include "rbln.labelsWith" (list . "monitoring.dashboard.labels" (merge (dict) $dashboard.labels (dict "grafana_dashboard" "1"))) }}
  {{- with $dashboard.annotations }}
  annotations: {{ include "rbln.strings" (list "monitoring.dashboard.annotations" .) }}
  {{- end }}
data:
  rbln-npus.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
{{- end }}
