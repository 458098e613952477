apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbln-node
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbln-node
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbln-node
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rbln-node
subjects:
  - kind: ServiceAccount
    name: rbln-node
    namespace: {{ .Release.Namespace | quote }}
