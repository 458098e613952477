{{- define "rbln.giveBackClusterRules" }}
# To find the pods that hold NPUs.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [nodes]
  resourceNames: [{{ include "rbln.canary" . | quote }}]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, delete]
- apiGroups: [rebellions.ai]
  resources: [rblnnodes]
  resourceNames: [{{ include "rbln.canary" . | quote }}]
  verbs: [get, patch, delete]
{{- end }}

{{- define "rbln.giveBackRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbln-canary]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments, daemonsets]
  resourceNames: [rbln-canary, rbln-node]
  verbs: [delete]
{{- end }}

{{- include "rbln.defaults" . }}
{{- /* Only with a cluster, so never from helm template: kubectl apply would run the Job at once. */}}
{{- if and (include "rbln.canary" .) (lookup "v1" "Namespace" "" "kube-system") }}
{{- include "rbln.hook" (dict
  "root" . "name" "rbln-canary-uninstall" "component" "uninstall" "events" "pre-delete"
  "args" (list "canary" "give-back" (print "--namespace=" .Release.Namespace))
  "backoffLimit" 0 "resources" .Values.operator.resources
  "clusterRules" (include "rbln.giveBackClusterRules" .) "rules" (include "rbln.giveBackRules" .)) }}
{{- end }}
