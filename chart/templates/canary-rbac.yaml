{{- define "rbln.canaryClusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  resourceNames: [{{ include "rbln.canary" . | quote }}]
  verbs: [get]
# To see whether the agent's pod fits on the node.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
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
{{ include "rbln.account" (dict "root" . "name" "rbln-canary" "clusterRules" (include "rbln.canaryClusterRules" .) "rules" (include "rbln.canaryRules" .)) }}
{{- end }}
