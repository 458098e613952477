{{- define "rbln.nodeViewerRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes, rblnclusterpolicies, rblndrivers]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceslices]
  verbs: [get, list]
{{- end }}

{{- if not (include "rbln.canary" .) }}
# For a team's ClusterRoleBinding. It has nothing that belongs to a namespace, since pods can hold passwords in their environment.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbln-node-viewer
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
rules:
  {{- include "rbln.nodeViewerRules" . | trim | nindent 2 }}
---
# All that `kubectl rbln status`, `usage` and `why` read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbln-viewer
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
rules:
  {{- include "rbln.nodeViewerRules" . | trim | nindent 2 }}
  - apiGroups: [""]
    resources: [events, namespaces, pods, resourcequotas]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list]
{{- end }}
