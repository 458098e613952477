{{- define "rbln.uninstallClusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, patch]
# To remove the condition RBLNNPUDead.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
# To find the pods that hold NPUs.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [deletecollection]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [list, delete]
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies]
  verbs: [list, delete]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  verbs: [list, patch, deletecollection]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "rbln.uninstallRules" }}
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [{{ (include "rbln.controller" . | fromJson).name }}]
  verbs: [delete]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [deletecollection]
- apiGroups: [""]
  resources: [pods]
  verbs: [deletecollection]
- apiGroups: [""]
  resources: [services]
  resourceNames: [rbln-metrics-exporter-service]
  verbs: [delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [91ec02eb.rebellions.ai]
  verbs: [delete]
{{- end }}

{{- include "rbln.defaults" . }}
{{- /* From helm template only on request: kubectl apply would run the Job at once, and Argo CD renders in the same way. */}}
{{- $byHelm := not (empty (lookup "v1" "Namespace" "" "kube-system")) }}
{{- if and (or $byHelm .Values.uninstall.argoCD) (not (include "rbln.canary" .)) }}
{{- include "rbln.hook" (dict
  "root" . "name" "rbln-uninstall" "component" "uninstall" "events" "pre-delete"
  "args" (list "uninstall" (ternary "--helm-hook" "--argocd-hook" $byHelm) (print "--namespace=" .Release.Namespace) (print "--driver-name=" (include "rbln.driverName" .)) (print "--force=" .Values.uninstall.force))
  "backoffLimit" 0 "resources" .Values.operator.resources
  "clusterRules" (include "rbln.uninstallClusterRules" .) "rules" (include "rbln.uninstallRules" .)) }}
{{- end }}
