{{- /*
A driver pod of the vendor's needs its rights and its probe's script to start again. Where the vendor's
chart made those, they stay in the release as they are, until an upgrade finds no such pod.
*/}}
{{- $needed := false }}
{{- if .Release.IsUpgrade }}
{{- $probe := lookup "v1" "ConfigMap" .Release.Namespace "rbln-driver-startup-probe" }}
{{- if or $probe (include "rbln.takeover" .) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "rbln-driver") }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- if and (has .spec.serviceAccountName (list "rbln-driver" "rbln-smd")) (not (dig "metadata" "annotations" "rebellions.ai/driver-template" "" .)) }}
{{- $needed = true }}
{{- end }}
{{- end }}
{{- end }}

{{- if $needed }}
{{- $rbac := "rbac.authorization.k8s.io/v1" }}
{{- $kept := list $probe }}
{{- range $kind, $namespace := dict "ClusterRoleBinding" "" "RoleBinding" .Release.Namespace }}
{{- range $binding := (lookup $rbac $kind $namespace "").items }}
{{- range $binding.subjects }}
{{- if and (has .name (list "rbln-driver" "rbln-smd")) (eq (.namespace | default $namespace) $.Release.Namespace) (ne $binding.metadata.name "rbln-privileged") }}
{{- $role := $binding.roleRef }}
{{- $kept = append $kept (merge (dict "apiVersion" $rbac "kind" $kind) $binding) }}
{{- $kept = append $kept (lookup $rbac $role.kind (eq $role.kind "Role" | ternary $namespace "") $role.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range uniq $kept }}
{{- if include "rbln.owned" (list $ .) }}
---
{{ toYaml (set (omit . "metadata") "metadata" (pick .metadata "name" "namespace" "labels")) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
