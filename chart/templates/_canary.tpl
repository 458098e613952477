{{/* Gives the canary's node, or nothing for a full installation. */}}
{{- define "rbln.canary" -}}
{{- $node := (.Values.canary | default dict).node }}
{{- if kindIs "float64" $node }}
{{- fail "canary.node was read as a number, which can change it: put it in quotes" }}
{{- end }}
{{- kindIs "invalid" $node | ternary "" (toString $node) | trim | lower }}
{{- end }}

{{/*
Takes (list root spec). Gives the canary's API, which has to be the vendor's, since the node's pods
and the cluster's DeviceClass are. It refuses a canary that would harm another release.
*/}}
{{- define "rbln.canaryAPI" -}}
{{- $root := first . }}
{{- $spec := last . }}
{{- $api := "" }}
{{- if or (eq (toJson $spec.draKubeletPlugin.enabled) "true") (eq (toJson $spec.devicePlugin.enabled) "false") }}
{{- $api = "dra" }}
{{- else if or $spec.devicePlugin.enabled (eq (toJson $spec.draKubeletPlugin.enabled) "false") }}
{{- $api = "device-plugin" }}
{{- end }}
{{- $policies := list }}
{{- if $root.Capabilities.APIVersions.Has "rebellions.ai/v1beta1/RBLNClusterPolicy" }}
{{- $policies = (lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "").items }}
{{- end }}
{{- range $policies }}
{{- if ne (dig "status" "state" "" .) "ignored" }}
  {{- if has $root.Release.Namespace (list (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" .) (dig "status" "namespace" "" .)) }}
  {{- fail (printf "the namespace %s is the operator's, and a canary is a second release in a namespace of its own: unset canary.node, or use helm install --namespace rbln-canary --create-namespace" $root.Release.Namespace) }}
  {{- end }}
  {{- include "rbln.refuseRDS" $root }}
  {{- $theirs := dig "spec" "draKubeletPlugin" "enabled" false . | ternary "dra" "device-plugin" }}
  {{- if and $api (ne $api $theirs) }}
  {{- fail (printf "the vendor's operator uses the API %s, and a canary must too: unset devicePlugin.enabled and draKubeletPlugin.enabled" $theirs) }}
  {{- end }}
  {{- $api = $theirs }}
  {{- $key := eq $api "dra" | ternary (list "draKubeletPlugin" "driverName") (list "devicePlugin" "useGenericResourceName") }}
  {{- $ours := dig (first $key) (last $key) "" $spec }}
  {{- $wanted := dig "spec" (first $key) (last $key) $ours . }}
  {{- if ne $ours $wanted }}
  {{- fail (printf "a canary must offer its NPUs under the same name as the vendor's operator: set %s=%v" (join "." $key) $wanted) }}
  {{- end }}
{{- end }}
{{- end }}
{{- if not $api }}
{{- fail "canary.node is set, but no RBLNClusterPolicy of the vendor's tells which API to use: set devicePlugin.enabled=true or draKubeletPlugin.enabled=true, as the vendor's release has it" }}
{{- end }}
{{- $api }}
{{- end }}
