{{/*
Takes a dict and gives a hook's Job, after its account and rights:
  root, name, component, events, args, backoffLimit, resources, clusterRules, and optionally rules and weight.
*/}}
{{- define "rbln.hook" -}}
{{- $root := .root }}
{{- $operator := $root.Values.operator }}
{{- $upgrade := ($root.Values.crds | default dict).upgrade | default dict }}
apiVersion: v1
kind: ServiceAccount
{{ include "rbln.hookMetadata" (list . true 0) }}
{{- range $kind, $rules := dict "ClusterRole" .clusterRules "Role" .rules }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "rbln.hookMetadata" (list $ (eq $kind "Role") 0) }}
rules:
  {{- $rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "rbln.hookMetadata" (list $ (eq $kind "Role") 1) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $.name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $.name }}
    namespace: {{ quote $root.Release.Namespace }}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "rbln.hookMetadata" (list . true 2) }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: {{ .backoffLimit }}
  # Within Helm's default timeout, so that a pod that could not start does not act long after Helm gave up.
  activeDeadlineSeconds: 290
  template:
    metadata:
      labels:
        {{- include "rbln.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
    spec:
      serviceAccountName: {{ quote .name }}
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- $secrets := list }}
      {{- range concat ($upgrade.imagePullSecrets | default list) ($operator.imagePullSecrets | default list) }}
      {{- if kindIs "map" . }}
      {{- $secrets = append $secrets (dict "name" (toString .name)) }}
      {{- else }}
      {{- $secrets = append $secrets (dict "name" (toString .)) }}
      {{- end }}
      {{- end }}
      {{- with $secrets }}
      imagePullSecrets: {{ uniq . | toJson }}
      {{- end }}
      {{- with ($operator.affinity | default dict).nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      # Wherever the controller or the agent may run.
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-driver-upgrade, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-not-ready, operator: Exists}
        {{- range concat ($upgrade.tolerations | default list) ($operator.tolerations | default list) ($root.Values.podDefaults.tolerations | default $root.Values.daemonsets.tolerations) | uniq }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: {{ .component }}
          image: {{ include "rbln.image" $root | quote }}
          imagePullPolicy: {{ $operator.image.pullPolicy | default "IfNotPresent" | quote }}
          command: [/usr/bin/rbln-controller]
          args: {{ toJson .args }}
          {{- with include "rbln.resources" .resources | fromJson }}
          resources: {{ toJson . }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list hook namespaced weight). It ends with the annotations. */}}
{{- define "rbln.hookMetadata" -}}
{{- $hook := first . -}}
metadata:
  name: {{ quote $hook.name }}
  {{- if index . 1 }}
  namespace: {{ quote $hook.root.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "rbln.labels" $hook.root | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $hook.events }}
    helm.sh/hook-weight: {{ add (last .) ($hook.weight | default 0) | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
