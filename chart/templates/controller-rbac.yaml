{{- define "rbln.controllerClusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
# To remove the rebellions.ai/npu: 0 that a device plugin leaves on a node that now uses DRA, and to set the condition RBLNNPUDead.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies, rblndrivers]
  verbs: [list, watch]
{{- if include "rbln.onePass" . }}
{{- include "rbln.applyResourcesRules" . }}
{{- end }}
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies/status, rblndrivers/status]
  verbs: [update]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [list, watch, create, patch, delete]
# To find and evict the pods on a dead NPU, or on a node whose driver is upgraded.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# To see that a node can be freed before it is closed for a driver upgrade.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
# To close a claim with a dead NPU to new pods. From Kubernetes 1.36 that takes the second rule too.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status]
  verbs: [update]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [{{ include "rbln.driverName" . | quote }}]
  verbs: ["arbitrary-node:update"]
# A drain leaves the pods of DaemonSets that still exist.
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.handBack }}
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  verbs: [deletecollection]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [deletecollection]
{{- end }}
{{- if include "rbln.admissionPort" . }}
{{- include "rbln.admissionClusterRules" . }}
{{- end }}
{{- if .Values.operator.metrics.enabled }}
# To check who scrapes the metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}
{{- end }}

{{- define "rbln.controllerRules" }}
# Some clusters let only those who may delete an object change its owner.
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch, create, patch, delete]
# Only a DaemonSet's Events say what has refused its pods.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
# An upgrade deletes driver and RSMD pods, and creates the pod that reboots a node. A takeover annotates the vendor's.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, create, patch, delete]
{{- if .Values.handBack }}
- apiGroups: [""]
  resources: [pods]
  verbs: [deletecollection]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [deletecollection]
{{- end }}
{{- if .Values.operator.driverImageCheck }}
# The pull secrets that RBLNDrivers name, for the registry check.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}
# The record of the cluster's choice of API. RBAC cannot confine create to a name.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbln-api-choice]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
# The Service of the agents' metrics. Unlike a plain create, a server-side apply has a name.
- apiGroups: [""]
  resources: [services]
  resourceNames: [rbln-metrics-exporter-service]
  verbs: [list, watch, create, patch, delete]
{{- if include "rbln.admissionPort" . }}
{{- include "rbln.admissionRules" . }}
{{- end }}
# Leader election.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{- include "rbln.defaults" . }}
{{- if not (include "rbln.canary" .) }}
{{ include "rbln.account" (dict "root" . "name" "rbln-controller" "clusterRules" (include "rbln.controllerClusterRules" .) "rules" (include "rbln.controllerRules" .)) }}
{{- end }}
