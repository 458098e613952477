{{/* Gives "true" where the controller's pod applies the policy and the drivers, in place of the manifest. */}}
{{- define "rbln.onePass" -}}
{{- include "rbln.defaults" . }}
{{- if .Values.crds.onePassApply }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- fail "crds.onePassApply is only for helm template, and would make Helm delete the policy of an installed release: unset it" }}
{{- end }}
{{- "true" }}
{{- end }}
{{- end }}

{{/* Gives the policy and the drivers as {"items": [...]}. */}}
{{- define "rbln.customResources" -}}
{{- $items := list (include "rbln.policy" . | fromYaml) }}
{{- range include "rbln.drivers" . | splitList "\n---\n" | rest }}
{{- $items = append $items (fromYaml .) }}
{{- end }}
{{- toJson (dict "items" $items) }}
{{- end }}

{{/* The resources are in the arguments, so that a change to them replaces the pod, which applies them again. */}}
{{- define "rbln.applyResourcesContainer" -}}
- name: apply-resources
  {{- include "rbln.controllerContainer" (list . .Values.operator.resources) | nindent 2 }}
  command: [/usr/bin/rbln-controller]
  args:
    - apply-resources
    {{- range (include "rbln.customResources" . | fromJson).items }}
    {{- /* The kubelet expands $(NAME) in an argument, and reads $$ as $. */}}
    - {{ print "--resource=" (toJson .) | replace "$" "$$" | toJson }}
    {{- end }}
{{- end }}

{{- define "rbln.applyResourcesRules" }}
{{- $plurals := dict "RBLNClusterPolicy" "rblnclusterpolicies" "RBLNDriver" "rblndrivers" }}
{{- range (include "rbln.customResources" . | fromJson).items }}
- apiGroups: [rebellions.ai]
  resources: [{{ get $plurals .kind }}]
  resourceNames: [{{ quote .metadata.name }}]
  verbs: [create, patch]
{{- end }}
{{- end }}
