{{- /* A canary has the same spec in a ConfigMap. */}}
{{- define "rbln.policy" }}
{{- include "rbln.defaults" . }}
{{- include "rbln.awaitCRD" (list . "rblnclusterpolicies.rebellions.ai") }}
{{- if .Values.driver.nodeAffinity }}
{{- fail "driver.nodeAffinity is no longer read, and without it the driver would go to more nodes: use driver.nodeSelector" }}
{{- end }}
{{- $pods := dict }}
{{- range $key, $value := .Values.podDefaults }}
{{- $_ := set $pods $key ($value | default (get $.Values.daemonsets $key)) }}
{{- end }}
{{- $_ := set $pods "labels" (mergeOverwrite (include "rbln.podLabels" . | fromJson) (include "rbln.strings" (list "podDefaults.labels" $pods.labels) | fromJson)) }}
{{- $_ := set $pods "annotations" (mergeOverwrite (include "rbln.strings" (list "podAnnotations" .Values.podAnnotations) | fromJson) (include "rbln.strings" (list "podDefaults.annotations" $pods.annotations) | fromJson)) }}
{{- $dra := .Values.draKubeletPlugin }}
{{- $plugin := .Values.devicePlugin }}
{{- $eviction := .Values.health.eviction }}
{{- $pluginEnabled := include "rbln.bool" (list "devicePlugin.enabled" $plugin.enabled) }}
{{- $draEnabled := include "rbln.bool" (list "draKubeletPlugin.enabled" $dra.enabled) }}
{{- if and (eq $pluginEnabled "true") (eq $draEnabled "true") }}
{{- fail "devicePlugin.enabled and draKubeletPlugin.enabled are both true, but a node has one API: unset one, and label the nodes that differ with rebellions.ai/npu.api" }}
{{- end }}
{{- /* A takeover keeps the vendor's API. It sets both keys, so that Helm removes both when they are left out later. */}}
{{- with include "rbln.takeover" . }}
{{- $theirPlugin := dig "devicePlugin" "enabled" true (fromJson .) }}
{{- $theirDRA := dig "draKubeletPlugin" "enabled" false (fromJson .) }}
{{- if not (or $pluginEnabled $draEnabled) }}
{{- $draEnabled = toString $theirDRA }}
{{- end }}
{{- $any := or $theirPlugin $theirDRA }}
{{- $pluginEnabled = $pluginEnabled | default (toString (and $any (ne $draEnabled "true"))) }}
{{- $draEnabled = $draEnabled | default (toString (and $any (ne $pluginEnabled "true"))) }}
{{- end }}
{{- $workload := .Values.workloadType | default "container" | toString }}
{{- if eq $workload "vm-passthrough" }}
{{- if not (or .Values.vfioManager.enabled .Values.deviceConfigManager.enabled) }}
{{- fail "workloadType vm-passthrough needs vfioManager.enabled=true or deviceConfigManager.enabled=true" }}
{{- end }}
{{- $sandbox := include "rbln.bool" (list "sandboxDevicePlugin.enabled" .Values.sandboxDevicePlugin.enabled) }}
{{- if and (ne $sandbox "true") (or (eq $pluginEnabled "true") (eq $draEnabled "false")) }}
{{- fail "workloadType vm-passthrough needs sandboxDevicePlugin.enabled=true, or DRA: set draKubeletPlugin.enabled=true and unset devicePlugin.enabled" }}
{{- end }}
{{- end }}
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
  {{- /* What the notes warn of and the spec does not show, for the controller to repeat in the status. */}}
  annotations:
    rebellions.ai/admission-policy: {{ include "rbln.admissionPolicy" . | quote }}
    {{- /* A new image leaves the spec as it is, so only this tells the outgoing controller to stop reporting Ready. */}}
    rebellions.ai/operator-image: {{ include "rbln.image" . | quote }}
    {{- with include "rbln.unused" . | fromJson }}
    rebellions.ai/unused-values: {{ keys . | sortAlpha | join "," | quote }}
    {{- end }}
spec:
  workloadType: {{ quote $workload }}
  {{- if or $pods.labels $pods.annotations $pods.tolerations $pods.priorityClassName }}
  podDefaults:
    {{- with $pods.labels }}
    labels: {{ include "rbln.strings" (list "podDefaults.labels" .) }}
    {{- end }}
    {{- with $pods.annotations }}
    annotations: {{ include "rbln.strings" (list "podDefaults.annotations" .) }}
    {{- end }}
    {{- with $pods.tolerations }}
    tolerations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $pods.priorityClassName }}
    priorityClassName: {{ quote . }}
    {{- end }}
  {{- end }}
  deviceClasses:
    perFamily: {{ .Values.deviceClasses.perFamily }}
  {{- with include "rbln.podFields" (list "agent" .Values.agent) }}
  agent:
    {{- . }}
  {{- end }}
  containerToolkit:
    enabled: {{ .Values.containerToolkit.enabled }}
    refreshInterval: {{ include "rbln.refreshInterval" .Values.containerToolkit.refreshInterval | quote }}
    {{- include "rbln.podFields" (list "containerToolkit" .Values.containerToolkit) }}
  npuFeatureDiscovery:
    enabled: {{ .Values.npuFeatureDiscovery.enabled }}
    {{- include "rbln.podFields" (list "npuFeatureDiscovery" .Values.npuFeatureDiscovery) }}
  metricsExporter:
    enabled: {{ .Values.metricsExporter.enabled }}
    {{- include "rbln.podFields" (list "metricsExporter" .Values.metricsExporter) }}
  validator:
    {{- include "rbln.podFields" (list "validator" .Values.validator) }}
    {{- range $check := list "driver" "toolkit" }}
    {{ $check }}:
      env: {{ include "rbln.env" (list (print "validator." $check ".env") (get $.Values.validator $check).env) }}
    {{- end }}
  {{- /* Always with enabled, which the CRD would make true. */}}
  {{- range $name := list "sandboxDevicePlugin" "vfioManager" }}
  {{- $block := get $.Values $name }}
  {{ $name }}:
    enabled: {{ $block.enabled }}
    {{- include "rbln.podFields" (list $name $block) }}
    {{- with ($block.driverManager | default dict).env }}
    driverManager:
      env: {{ include "rbln.env" (list "vfioManager.driverManager.env" .) }}
    {{- end }}
  {{- end }}
  {{- if .Values.deviceConfigManager.enabled }}
  deviceConfigManager:
    enabled: true
    {{- include "rbln.podFields" (list "deviceConfigManager" .Values.deviceConfigManager) }}
  {{- end }}
  health:
    eviction:
      enabled: {{ $eviction.enabled }}
      {{- if $eviction.force }}
      force: true
      {{- end }}
      after: {{ include "rbln.duration" (list "health.eviction.after" $eviction.after) | default "5m" | quote }}
    removeStartupTaint: {{ include "rbln.removeStartupTaint" . }}
  {{- if not (and .Values.scheduling.packing.enabled .Values.scheduling.preemption.enabled) }}
  scheduling:
    packing:
      enabled: {{ .Values.scheduling.packing.enabled }}
    preemption:
      enabled: {{ .Values.scheduling.preemption.enabled }}
  {{- end }}
  {{- if .Values.rds.enabled }}
  rds:
    enabled: true
    deviceSelection: {{ .Values.rds.deviceSelection | default list | toJson }}
    namespaces: {{ .Values.rds.namespaces | default list | toJson }}
  {{- end }}
  driver:
    upgradePolicy: {{ include "rbln.upgradePolicy" .Values.driver.upgradePolicy }}
  devicePlugin:
    {{- include "rbln.podFields" (list "devicePlugin" $plugin) }}
    {{- with $pluginEnabled }}
    enabled: {{ . }}
    {{- end }}
    useGenericResourceName: {{ $plugin.useGenericResourceName }}
    {{- with $plugin.otlpEndpoint | default "" | toString | trim }}
    {{- if not (regexMatch `^((?i:https?)://([^/\s]*@)?([^/:@\s]+|\[[^\]]+\])(:\d+)?(/\S*)?|([^/:@\s]+|\[[^\]]+\]):\d+)$` .) }}
    {{- fail "devicePlugin.otlpEndpoint must be host:port or an http:// or https:// URL, such as collector.monitoring:4317" }}
    {{- end }}
    otlpEndpoint: {{ quote . }}
    {{- end }}
    {{- with $plugin.kubeletDevicePluginsDirectoryPath }}
    kubeletDevicePluginsDirectoryPath: {{ quote . }}
    {{- end }}
    {{- with $plugin.kubeletPodResourcesDirectoryPath }}
    kubeletPodResourcesDirectoryPath: {{ quote . }}
    {{- end }}
  draKubeletPlugin:
    {{- include "rbln.podFields" (list "draKubeletPlugin" $dra) }}
    {{- with $draEnabled }}
    enabled: {{ . }}
    {{- end }}
    driverName: {{ include "rbln.driverName" . | quote }}
    {{- with $dra.kubeletRegistrarDirectoryPath }}
    kubeletRegistrarDirectoryPath: {{ quote . }}
    {{- end }}
    {{- with $dra.kubeletPluginsDirectoryPath }}
    kubeletPluginsDirectoryPath: {{ quote . }}
    {{- end }}
    {{- if not (kindIs "invalid" $dra.healthcheckPort) }}
    healthcheckPort: {{ toJson $dra.healthcheckPort }}
    {{- end }}
{{- end }}

{{- if not (or (include "rbln.canary" .) (include "rbln.onePass" .)) }}
{{ include "rbln.resource" (list . (include "rbln.policy" .)) }}
{{- end }}
