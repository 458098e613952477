{{/* Takes (list root object). Gives something if this release has made the live object. */}}
{{- define "rbln.owned" -}}
{{- $release := (first .).Release }}
{{- $annotations := dig "metadata" "annotations" dict (last .) }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $release.Name) (eq (get $annotations "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end }}
{{- end }}

{{/* Gives the spec of the vendor's policy as JSON if this upgrade takes over from the vendor's chart, and otherwise nothing. */}}
{{- define "rbln.takeover" -}}
{{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has "rebellions.ai/v1beta1/RBLNClusterPolicy") (not (include "rbln.canary" .)) }}
{{- $policy := lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "rbln-cluster-policy" }}
{{- if and (include "rbln.owned" (list . $policy)) (not (dig "metadata" "annotations" "rebellions.ai/admission-policy" "" $policy)) }}
{{- toJson ($policy.spec | default dict) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rbln.refuseRDS" -}}
{{- if .Values.rds.enabled }}
{{- fail "rds.enabled is true, and drives that the vendor's operator has bound cannot be taken over: the CDI names rebellions.ai/rds would go with its toolkit, and containers that use them could not restart. Set it to false once no pod does, and turn it on again after the takeover" }}
{{- end }}
{{- end }}

{{/*
Gives the version of the vendor's release, or nothing if its objects do not show one. Helm keeps its own record compressed,
which a template cannot read. So this takes the chart's label, or else the tag of the controller's image, which is the
chart's version unless the values say otherwise.
*/}}
{{- define "rbln.vendorVersion" -}}
{{- $objects := list (lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "rbln-cluster-policy") }}
{{- $tag := "" }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- if and (include "rbln.owned" (list $ .)) (eq (dig "spec" "template" "metadata" "labels" "control-plane" "" .) "controller-manager") }}
{{- $objects = append $objects . }}
{{- range .spec.template.spec.containers }}
{{- $tag = $tag | default (regexFind `rbln-npu-operator:v?\d+\.\d+\.\d+` .image) }}
{{- end }}
{{- end }}
{{- end }}
{{- $label := "" }}
{{- range $objects }}
{{- $label = $label | default (regexFind `\d+\.\d+\.\d+` (dig "metadata" "labels" "helm.sh/chart" "" .)) }}
{{- end }}
{{- $label | default (regexFind `\d+\.\d+\.\d+` $tag) }}
{{- end }}

{{- define "rbln.refuseNewerVendor" -}}
{{- with include "rbln.vendorVersion" . }}
{{- if semverCompare ">=0.8.0" . }}
{{- fail (printf "not taking over, because the vendor's release is version %s, and this chart knows its releases only up to 0.7. A newer one may have components that would stay behind and work against the agent. Nothing has been changed. Use a release of this chart that knows that version, or uninstall the vendor's release while no pod holds an NPU and then install this one" .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Gives something while the cluster has the vendor's CRD of the policy. */}}
{{- define "rbln.vendorCRDs" -}}
{{- range dig "spec" "versions" list (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "rblnclusterpolicies.rebellions.ai") }}
{{- if and (eq .name "v1beta1") (not (dig "schema" "openAPIV3Schema" "properties" "spec" "properties" "agent" "" .)) }}true{{ end }}
{{- end }}
{{- end }}

{{/*
Takes (list root manifest) and gives that custom resource. Helm 3 checks a manifest against the cluster's
CRDs before the hook has replaced the vendor's. It has no schema for a List of our group, whose items
it installs all the same, so that the API server checks them against our CRDs instead.
*/}}
{{- define "rbln.resource" -}}
{{- if include "rbln.vendorCRDs" (first .) }}
{{- $resource := fromYaml (last .) }}
{{- toYaml (dict "apiVersion" $resource.apiVersion "kind" "List" "items" (list $resource)) }}
{{- else }}
{{- last . }}
{{- end }}
{{- end }}

{{/*
Gives the name and the selector of the controller's Deployment, as JSON. A selector cannot be changed,
by a rollback either, so we keep that of the vendor's Deployment of our name. If it contradicts
our labels, or an earlier attempt has deleted it, we take another name, for good.
*/}}
{{- define "rbln.controller" -}}
{{- $name := print (include "rbln.prefix" .) "controller-manager" }}
{{- $own := dict "app.kubernetes.io/name" "rbln-npu-operator" "control-plane" "controller-manager" }}
{{- $labels := merge (dict "app.kubernetes.io/component" "rbln-controller") $own (include "rbln.labels" . | fromYaml) }}
{{- $selector := dig "spec" "selector" (dict "matchLabels" $own) (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
{{- $aside := or $selector.matchExpressions (lookup "apps/v1" "Deployment" .Release.Namespace (print $name "-rbln")) }}
{{- if include "rbln.takeover" . }}
{{- $stopped := true }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- $stopped = and $stopped (not (include "rbln.owned" (list $ .))) }}
{{- end }}
{{- $aside = or $aside $stopped }}
{{- end }}
{{- range $key, $value := $selector.matchLabels }}
{{- $aside = or $aside (and (hasKey $labels $key) (ne (get $labels $key) $value)) }}
{{- end }}
{{- if $aside }}
{{- toJson (dict "name" (print $name "-rbln") "selector" $own "labels" $labels) }}
{{- else }}
{{- toJson (dict "name" $name "selector" $selector.matchLabels "labels" (merge $labels $selector.matchLabels)) }}
{{- end }}
{{- end }}
