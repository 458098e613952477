{{- define "rbln.crdRules" }}
# A server-side apply names its object, so even create can be confined.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [rblnclusterpolicies.rebellions.ai, rblndrivers.rebellions.ai, rblnnodes.rebellions.ai]
  verbs: [get, create, patch]
{{- end }}

{{- include "rbln.defaults" . }}
{{- $upgrade := (.Values.crds | default dict).upgrade | default dict }}
{{- if and (ne (include "rbln.bool" (list "crds.upgrade.enabled" $upgrade.enabled)) "false") (not (include "rbln.canary" .)) }}
{{- $logging := $upgrade.logging | default dict }}
{{- $prefix := .Values.nameOverride | default "rbln-npu-operator" | toString | trim | trunc 51 | trimSuffix "-" }}
{{- include "rbln.hook" (dict
  "root" . "name" (print $prefix "-crd-upgrade") "component" "crd-upgrade" "events" "pre-install,pre-upgrade"
  "args" (list "apply-crds" (print "--log-level=" ($logging.level | default "info")) (print "--log-format=" ($logging.format | default "json")))
  "backoffLimit" 3 "resources" $upgrade.resources "clusterRules" (include "rbln.crdRules" .)) }}
{{- end }}
