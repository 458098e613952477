{{/* Takes (list root key). Gives the user's labels under that key as JSON, without those by which the operator finds its objects. */}}
{{- define "rbln.userLabels" -}}
{{- $labels := include "rbln.strings" (list (last .) (get (first .).Values (last .) | default dict)) | fromJson }}
{{- omit $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "app.kubernetes.io/managed-by" "helm.sh/chart" "control-plane" | toJson }}
{{- end }}

{{/* Gives the user's labels for every pod, as JSON. */}}
{{- define "rbln.podLabels" -}}
{{- mergeOverwrite (include "rbln.userLabels" (list . "commonLabels") | fromJson) (include "rbln.userLabels" (list . "podLabels") | fromJson) | toJson }}
{{- end }}

{{/* Takes (list root labels). Gives a pod's labels, with the user's beside them, and its annotations. */}}
{{- define "rbln.podMetadata" -}}
{{- $root := first . }}
{{- $own := last . }}
{{- $common := include "rbln.userLabels" (list $root "commonLabels") | fromJson }}
{{- $labels := include "rbln.podLabels" $root | fromJson }}
{{- range $key, $value := $own }}
{{- if not (hasKey $common $key) }}
{{- $_ := set $labels $key $value }}
{{- end }}
{{- end -}}
labels:
  {{- toYaml $labels | nindent 2 }}
{{- with $root.Values.podAnnotations }}
annotations: {{ include "rbln.strings" (list "podAnnotations" .) }}
{{- end }}
{{- end }}

{{/* Takes (list root registry). Gives global.imageRegistry, which moves every image of a parent chart, or else the registry. */}}
{{- define "rbln.registry" -}}
{{- $global := (first .).Values.global }}
{{- kindIs "map" $global | ternary $global dict | dig "imageRegistry" "" | default (last .) | default "" | toString | trim | trimSuffix "/" }}
{{- end }}

{{/* Adds global.imagePullSecrets, as names or as {name: regcred}, to the operator's. Every pod has those. */}}
{{- define "rbln.addGlobalPullSecrets" -}}
{{- if kindIs "map" .Values.global }}
{{- range $secret := .Values.global.imagePullSecrets }}
{{- if kindIs "map" $secret }}
{{- $secret = $secret.name }}
{{- end }}
{{- $_ := set $.Values.operator "imagePullSecrets" (append $.Values.operator.imagePullSecrets (toString $secret) | uniq) }}
{{- end }}
{{- end }}
{{- end }}
