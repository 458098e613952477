{{- if ne (.Values.workloadType | default "container" | toString) "container" }}
{{- fail (printf "workloadType %v is not supported by this release: set it to container" .Values.workloadType) }}
{{- end }}
{{- include "rbln.awaitCRD" (list . "rblnclusterpolicies.rebellions.ai") }}
{{- $pods := .Values.podDefaults | default dict }}
{{- $dra := .Values.draKubeletPlugin | default dict }}
{{- $plugin := .Values.devicePlugin | default dict }}
{{- $health := .Values.health | default dict }}
{{- $eviction := $health.eviction | default dict }}
{{- if not (kindIs "map" $eviction) }}
{{- fail "health.eviction is a block: set health.eviction.enabled" }}
{{- end }}
{{- $pluginEnabled := include "rbln.bool" (list "devicePlugin.enabled" $plugin.enabled) }}
{{- $draEnabled := include "rbln.bool" (list "draKubeletPlugin.enabled" $dra.enabled) }}
{{- if and (eq $pluginEnabled "true") (eq $draEnabled "true") }}
{{- fail "devicePlugin.enabled and draKubeletPlugin.enabled are both true, but a node has one API: unset one, and label the nodes that differ with rebellions.ai/npu.api" }}
{{- end }}
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  workloadType: container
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
    perFamily: {{ include "rbln.bool" (list "deviceClasses.perFamily" (.Values.deviceClasses | default dict).perFamily) | default "false" }}
  {{- with (.Values.agent | default dict).env }}
  agent:
    env: {{ include "rbln.env" (list "agent.env" .) }}
  {{- end }}
  health:
    eviction:
      enabled: {{ include "rbln.bool" (list "health.eviction.enabled" $eviction.enabled) | default "false" }}
      after: {{ include "rbln.duration" (list "health.eviction.after" $eviction.after) | default "5m" | quote }}
    removeStartupTaint: {{ include "rbln.removeStartupTaint" . }}
  driver:
    upgradePolicy:
      {{- include "rbln.upgradePolicy" ((.Values.driver | default dict).upgradePolicy | default dict) | nindent 6 }}
  devicePlugin:
    {{- with $pluginEnabled }}
    enabled: {{ . }}
    {{- end }}
    useGenericResourceName: {{ include "rbln.bool" (list "devicePlugin.useGenericResourceName" $plugin.useGenericResourceName) | default "true" }}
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
