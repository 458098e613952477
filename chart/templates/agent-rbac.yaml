{{- define "rbln.agentRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
# The pods of a claim say which of its NPUs each container gets.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
# Claims are listed to rebuild a lost ledger record, and during a change of API to see which are still allocated.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list]
# The admission policy confines writes to slices and status to the agent's own node.
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  verbs: [get, list, watch]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes/status]
  verbs: [update, patch]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{ include "rbln.account" (dict "root" . "name" "rbln-node" "clusterRules" (include "rbln.agentRules" .)) }}
