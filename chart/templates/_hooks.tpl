{{/*
Takes a dict and gives a hook's Job, after its account and rights:
  root, name, component, events, args, backoffLimit, resources, clusterRules, and optionally rules and weight.
*/}}
{{- define "rbln.hook" -}}
{{- $root := .root }}
{{- $operator := $root.Values.operator }}
{{- $upgrade := $root.Values.crds.upgrade }}
{{ include "rbln.account" . }}
---
apiVersion: batch/v1
kind: Job
{{ include "rbln.metadata" (list . true 2) }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: {{ .backoffLimit }}
  # Within Helm's default timeout, so that a pod that could not start does not act long after Helm gave up.
  activeDeadlineSeconds: 290
  template:
    metadata:
      {{- $labels := set (include "rbln.labels" $root | fromYaml) "app.kubernetes.io/component" .component }}
      {{- include "rbln.podMetadata" (list $root $labels) | nindent 6 }}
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
        - {key: rebellions.ai/npu-agent-restart, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-reserved, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-not-ready, operator: Exists}
        {{- range concat ($upgrade.tolerations | default list) ($operator.tolerations | default list) ($root.Values.podDefaults.tolerations | default $root.Values.daemonsets.tolerations) | uniq }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: {{ .component }}
          command: [/usr/bin/rbln-controller]
          args: {{ toJson .args }}
          {{- include "rbln.controllerContainer" (list $root .resources) | nindent 10 }}
{{- end }}
