{{- define "rbln.crdRules" }}
# A server-side apply names its object, so even create can be confined.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [rblnclusterpolicies.rebellions.ai, rblndrivers.rebellions.ai, rblnnodes.rebellions.ai]
  verbs: [get, create, patch]
{{- end }}

{{- include "rbln.defaults" . }}
{{- $upgrade := .Values.crds.upgrade }}
{{- if and $upgrade.enabled (not (include "rbln.canary" .)) }}
{{- $prefix := .Values.nameOverride | default "rbln-npu-operator" | toString | trim | trunc 51 | trimSuffix "-" }}
{{- include "rbln.hook" (dict
  "root" . "name" (print $prefix "-crd-upgrade") "component" "crd-upgrade" "events" "pre-install,pre-upgrade"
  "args" (list "apply-crds" (print "--log-level=" $upgrade.logging.level) (print "--log-format=" $upgrade.logging.format))
  "backoffLimit" 3 "resources" $upgrade.resources "clusterRules" (include "rbln.crdRules" .)) }}
{{- end }}
