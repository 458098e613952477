{{- define "rbln.checkTakeoverRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies, rblndrivers]
  verbs: [get, list]
{{- end }}

{{- define "rbln.beginTakeoverClusterRules" }}
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies, rblndrivers]
  verbs: [get, list, patch]
{{- end }}

{{- define "rbln.beginTakeoverRules" }}
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, delete]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
# Some clusters let only those who may delete an object change its owners.
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [rbln-driver, rbln-smd]
  verbs: [get, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [rbln-api-choice]
  verbs: [delete]
{{- end }}

{{- include "rbln.defaults" . }}
{{- if and (not .Values.crds.upgrade.enabled) (not (include "rbln.canary" .)) (include "rbln.vendorCRDs" .) }}
{{- fail "the cluster has the vendor's CRDs, and crds.upgrade.enabled=false would leave them: set it to true, or first run helm show crds CHART | kubectl apply --server-side --force-conflicts -f -" }}
{{- end }}
{{- if include "rbln.takeover" . }}
{{- include "rbln.refuseNewerVendor" . }}
{{- $subchart := ternary "nfd.enabled is true" "" .Values.nfd.enabled }}
{{- /*
A tenant can put Helm's annotations on its own objects, so other namespaces are not searched. A subchart
that runs in another namespace shows by its ClusterRole.
*/}}
{{- range $kind := list "ClusterRole" "DaemonSet" "Deployment" }}
{{- $api := eq $kind "ClusterRole" | ternary "rbac.authorization.k8s.io/v1" "apps/v1" }}
{{- range (lookup $api $kind (eq $kind "ClusterRole" | ternary "" $.Release.Namespace) "").items }}
{{- $names := print (trimPrefix $.Release.Name .metadata.name) " " (dig "metadata" "labels" "app.kubernetes.io/name" "" .) }}
{{- if and (include "rbln.owned" (list $ .)) (regexMatch `node-feature-discovery|\bnfd\b` $names) }}
{{- $subchart = printf "%s %s belongs to this release" $kind .metadata.name }}
{{- end }}
{{- end }}
{{- end }}
{{- with $subchart }}
{{- fail (printf "not taking over, because this chart has no Node Feature Discovery subchart and the upgrade would remove the vendor's (%s). Its node labels would go, and with them the pods that select on them, the vendor's driver pods included. Install Node Feature Discovery as a release of its own, upgrade the vendor's chart with nfd.enabled=false, and then take over with that value" .) }}
{{- end }}
{{- include "rbln.refuseRDS" . }}
{{- if .Values.handBack }}
{{- fail "handBack is true, but this release is the vendor's already: unset it to take over" }}
{{- end }}

{{- $drivers := list }}
{{- range include "rbln.drivers" . | splitList "\n---\n" | rest }}
{{- $drivers = append $drivers (fromYaml .) }}
{{- end }}
{{- $release := list (print "--release=" .Release.Name) (print "--namespace=" .Release.Namespace) }}
{{- /* The weights put the CRDs' hook between the two. */}}
{{- include "rbln.hook" (dict
  "root" . "name" "rbln-check-takeover" "component" "check-takeover" "events" "pre-upgrade" "weight" -10
  "args" (concat (list "check-takeover") $release (list (print "--policy=" (include "rbln.policy" . | fromYaml | toJson)) (print "--drivers=" (toJson $drivers))))
  "backoffLimit" 0 "resources" .Values.operator.resources "clusterRules" (include "rbln.checkTakeoverRules" .)) }}
---
{{- include "rbln.hook" (dict
  "root" . "name" "rbln-begin-takeover" "component" "begin-takeover" "events" "pre-upgrade" "weight" 10
  "args" (prepend $release "begin-takeover") "backoffLimit" 3 "resources" .Values.operator.resources
  "clusterRules" (include "rbln.beginTakeoverClusterRules" .) "rules" (include "rbln.beginTakeoverRules" .)) }}
{{- end }}
