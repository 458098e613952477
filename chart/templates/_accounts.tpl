{{/*
Takes a dict and gives a ServiceAccount with its rights: root, name, and optionally clusterRules and rules.
With events, and optionally weight, they belong to that hook.
*/}}
{{- define "rbln.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "rbln.metadata" (list . true 0) }}
{{- range $kind, $rules := dict "ClusterRole" .clusterRules "Role" .rules }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "rbln.metadata" (list $ (eq $kind "Role") 0) }}
rules:
  {{- $rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "rbln.metadata" (list $ (eq $kind "Role") 1) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $.name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $.name }}
    namespace: {{ quote $.root.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list account namespaced weight). For a hook it ends with the annotations. */}}
{{- define "rbln.metadata" -}}
{{- $account := first . -}}
metadata:
  name: {{ quote $account.name }}
  {{- if index . 1 }}
  namespace: {{ quote $account.root.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "rbln.labels" $account.root | nindent 4 }}
  {{- if $account.events }}
  annotations:
    helm.sh/hook: {{ $account.events }}
    helm.sh/hook-weight: {{ add (last .) ($account.weight | default 0) | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
{{- end }}
