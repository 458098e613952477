{{/*
Helm drops a key that a values file leaves empty, default and all. This puts the defaults back into
.Values, so that empty means absent. A template that reads values includes it first.
*/}}
{{- define "rbln.defaults" -}}
{{- include "rbln.fill" (list .Values (.Files.Get "generated.json" | fromJson).defaults) }}
{{- include "rbln.addGlobalPullSecrets" . }}
{{- end }}

{{/* Takes (list values defaults) and changes values. A boolean or a number in quotes loses them. */}}
{{- define "rbln.fill" -}}
{{- $values := first . }}
{{- range $key, $default := last . }}
{{- $value := get $values $key }}
{{- if or (kindIs "invalid" $value) (eq (toJson $value) `""`) }}
{{- $_ := set $values $key $default }}
{{- else if and (kindIs "map" $default) (kindIs "map" $value) }}
{{- include "rbln.fill" (list $value $default) }}
{{- else if and (kindIs "bool" $default) (kindIs "string" $value) }}
{{- $_ := set $values $key (eq (include "rbln.bool" (list $key $value)) "true") }}
{{- else if and (kindIs "float64" $default) (regexMatch `^"-?[0-9]+"$` (toJson $value)) }}
{{- $_ := set $values $key (atoi (toString $value)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Gives what nameOverride puts before a name. */}}
{{- define "rbln.prefix" -}}
{{- with .Values.nameOverride }}{{ if ne . "rbln-npu-operator" }}{{ . }}-{{ end }}{{ end }}
{{- end }}

{{/* Gives the controller's arguments for operator.logging, as JSON. */}}
{{- define "rbln.loggingArgs" -}}
{{- with .Values.operator.logging }}
{{- list (print "--log-level=" (toJson .level | trimAll "\"")) (print "--log-format=" .encoder) (print "--log-time-encoding=" .timeEncoding) (print "--log-devel=" .develMode) | toJson }}
{{- end }}
{{- end }}

{{- define "rbln.labels" -}}
app.kubernetes.io/name: rbln-npu-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." | quote }}
{{- with include "rbln.userLabels" (list . "commonLabels") | fromJson }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "rbln.image" -}}
{{- $image := (.Values.operator | default dict).image | default dict }}
{{- if kindIs "float64" $image.tag }}
{{- fail "operator.image.tag was read as a number, which can change it (1.10 becomes 1.1): put it in quotes" }}
{{- end }}
{{- $name := printf "%v/%v" ($image.registry | default "" | trim | trimSuffix "/") ($image.repository | default "" | trim | trimAll "/") | trimPrefix "/" | lower }}
{{- if regexMatch `^((index\.|registry-1\.)?docker\.io/|repo\.rebellions\.ai/)?rebellions/rbln-npu-operator(-validator)?$` $name }}
{{- fail (printf "operator.image is the vendor's own image, %s, which does not hold this chart's programs. Build ours with `make push IMAGE=<registry>/<repository>:<tag>`, and name that in operator.image" $name) }}
{{- end }}
{{- $tagged := or $image.tag (kindIs "int64" $image.tag) }}
{{- $digest := $image.digest | default "" | trim }}
{{- if not (regexMatch `^(sha256:[0-9a-f]{64})?$` $digest) }}
{{- fail (printf "operator.image.digest must be sha256: and 64 hexadecimal digits, not %q" $digest) }}
{{- end }}
{{- if not (and $image.repository (or $tagged $digest)) }}
{{- fail "operator.image is not set, and no image is published. Build one with `make push IMAGE=<registry>/<repository>:<tag>`, then set operator.image.registry, operator.image.repository and operator.image.tag" }}
{{- end }}
{{- with include "rbln.registry" (list . $image.registry) }}{{ . }}/{{ end }}
{{- toString $image.repository | trim | trimAll "/" }}
{{- if $tagged }}:{{ toString $image.tag | trim }}{{ end }}
{{- with $digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "rbln.driverName" -}}
{{ (.Values.draKubeletPlugin | default dict).driverName | default "npu.rebellions.ai" }}
{{- end }}

{{/* Takes (list name value). Gives "true", "false", or nothing for a value that is unset. */}}
{{- define "rbln.bool" -}}
{{- $value := index . 1 }}
{{- if not (kindIs "invalid" $value) }}
{{- $text := toString $value | trim | lower }}
{{- if not (has $text (list "true" "false" "")) }}
{{- fail (printf "%s must be true or false, not %q" (first .) (toString $value)) }}
{{- end }}
{{- $text }}
{{- end }}
{{- end }}

{{/* Takes (list name value). Gives a duration that the CRD accepts, or nothing for a value that is unset. */}}
{{- define "rbln.duration" -}}
{{- if not (kindIs "invalid" (index . 1)) }}
{{- $text := index . 1 | toString | nospace | lower }}
{{- if not (regexMatch `^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){0,4}$` $text) }}
{{- fail (printf "%s must be a duration in h, m or s, such as 90s, 5m or 1h30m, with at most five digits to a number, not %q" (first .) (index . 1 | toString)) }}
{{- end }}
{{- $text }}
{{- end }}
{{- end }}

{{- define "rbln.removeStartupTaint" -}}
{{ include "rbln.bool" (list "health.removeStartupTaint" (.Values.health | default dict).removeStartupTaint) | default "false" }}
{{- end }}

{{/* Gives "true" or "false". Offline, Helm knows no kinds, and only the version tells. */}}
{{- define "rbln.admissionPolicy" -}}
{{- $served := or (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- include "rbln.bool" (list "admissionPolicy.enabled" (.Values.admissionPolicy | default dict).enabled) | default (toString $served) }}
{{- end }}

{{/* Gives the webhooks' port, or nothing if this release serves none. */}}
{{- define "rbln.admissionPort" -}}
{{- if and .Values.admissionWebhook.enabled (not .Values.handBack) (not (include "rbln.canary" .)) }}
{{- $port := int .Values.admissionWebhook.port }}
{{- if or (lt $port 1) (eq $port 8081) (and .Values.operator.metrics.enabled (eq $port (int .Values.operator.metrics.port))) }}
{{- fail "admissionWebhook.port must be from 1 to 65535, and neither 8081, which the probes use, nor operator.metrics.port" }}
{{- end }}
{{- $port }}
{{- end }}
{{- end }}

{{/* Takes (list name variables). Gives the list of EnvVar as JSON, with every value a string. */}}
{{- define "rbln.env" -}}
{{- $shape := printf "%s is a list of variables, such as [{name: OTEL_SERVICE_NAME, value: npu}]" (first .) }}
{{- if not (kindIs "slice" (last .)) }}
{{- fail $shape }}
{{- end }}
{{- $variables := list }}
{{- range last . }}
{{- if not (kindIs "map" .) }}
{{- fail $shape }}
{{- end }}
{{- if not .name }}
{{- fail $shape }}
{{- end }}
{{- $variable := omit . "value" }}
{{- if not (kindIs "invalid" .value) }}
{{- $text := include "rbln.strings" (list (first $) (dict .name .value)) | fromJson }}
{{- $_ := set $variable "value" (get $text .name) }}
{{- end }}
{{- $variables = append $variables $variable }}
{{- end }}
{{- toJson $variables }}
{{- end }}

{{/* Takes (list name map). Gives the map as JSON with every value a string, as labels need. */}}
{{- define "rbln.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := index . 1 }}
{{- if kindIs "float64" $value }}
{{- fail (printf "%s: the value of %s was read as a number, which can change it: put it in quotes" (first $) $key) }}
{{- end }}
{{- $_ := set $strings $key (kindIs "invalid" $value | ternary "" (toString $value)) }}
{{- end }}
{{- toJson $strings }}
{{- end }}

{{/*
Takes (list root name) and waits until the API server serves that CRD. Without --wait, Helm 4 creates
the CRDs and goes straight on, so a first install would often fail with "no matches for kind".
Templates cannot sleep: each lookup's round trip is the pause. Without a cluster or the CRD,
nothing is waited for.
*/}}
{{- define "rbln.awaitCRD" -}}
{{- $waiting := (first .).Release.IsInstall }}
{{- range until 2000 }}
  {{- if $waiting }}
    {{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (last $) }}
    {{- $waiting = not (empty $crd) }}
    {{- range ($crd.status | default dict).conditions }}
      {{- if and (eq .type "Established") (eq .status "True") }}
        {{- $waiting = false }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
