{{- define "rbln.canaryClusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  resourceNames: [{{ include "rbln.canary" . | quote }}]
  verbs: [get]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  verbs: [create]
# Changing an owner takes the right to delete.
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  resourceNames: [{{ include "rbln.canary" . | quote }}]
  verbs: [get, update, delete]
{{- end }}

{{- define "rbln.canaryRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbln-canary]
  verbs: [get, patch]
- apiGroups: [apps]
  resources: [daemonsets]
  resourceNames: [rbln-node]
  verbs: [get, create, patch, delete]
{{- end }}

{{- if include "rbln.canary" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbln-canary
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
{{- range $kind, $rules := dict "ClusterRole" "rbln.canaryClusterRules" "Role" "rbln.canaryRules" }}
{{- $metadata := dict "name" "rbln-canary" "labels" (include "rbln.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include $rules $ | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: rbln-canary
subjects:
  - kind: ServiceAccount
    name: rbln-canary
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
