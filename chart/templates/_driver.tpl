{{/* Takes driver.upgradePolicy and gives the policy's field, without empty strings: Kubernetes 1.20 applies them as null. */}}
{{- define "rbln.upgradePolicy" -}}
{{- $policy := pick . "autoUpgrade" "maxParallelUpgrades" }}
{{- range $field, $block := dict "waitForCompletion" .waitForCompletion "podDeletion" .npuPodDeletion "drain" .drain "reboot" (omit .reboot "image") }}
{{- $_ := set $policy $field (empty $block.podSelector | ternary (omit $block "podSelector") $block) }}
{{- end }}
{{- with toJson .podRestartTimeoutSeconds | trimAll "\"" | replace "null" "" }}
{{- $_ := set $policy "podRestartTimeoutSeconds" (atoi .) }}
{{- end }}
{{- toJson $policy }}
{{- end }}

{{/*
Takes a key of driver.instances, and gives the NPU family that it names, if any. The vendor's charts 0.6 and 0.7 define an
instance for each family. Ours defines none, or an upgrade would move nodes from the default driver to them.
*/}}
{{- define "rbln.instanceFamily" -}}
{{- if has . (list "atom" "rebel100") }}{{ . }}{{ end }}
{{- end }}

{{/*
Takes (list base overrides) and changes base: maps merge, an empty value inherits, and all else
replaces. Helm's own merge would ignore an empty list.
*/}}
{{- define "rbln.overlay" -}}
{{- $base := first . }}
{{- range $key, $value := last . }}
{{- if and (kindIs "map" $value) (kindIs "map" (get $base $key)) }}
{{- include "rbln.overlay" (list (get $base $key) $value) }}
{{- else if not (or (kindIs "invalid" $value) (eq (toJson $value) `""`)) }}
{{- $_ := set $base $key $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list root name path values) and gives an RBLNDriver. Messages name the values by their path. */}}
{{- define "rbln.driver" -}}
{{- $at := index . 2 }}
{{- $values := last . }}
{{- $image := $values.image }}
{{- $smd := $values.smd.image }}
{{- if not (has (kindOf $image.tag) (list "string" "int64" "invalid")) }}
{{- fail (printf "%s.image.tag was read as a number, which can change it (3.10 becomes 3.1): put it in quotes" $at) }}
{{- end }}
{{- $tag := kindIs "invalid" $image.tag | ternary "" (toString $image.tag) | trim }}
{{- if not (regexMatch `^\w[\w.-]*$` $tag) }}
{{- fail (printf "%s.image.tag must be a release of the driver, such as \"3.2.2\", not %q" $at $tag) }}
{{- end }}
{{- range list "rebellions.ai/npu.driver.owner" "rebellions.ai/npu.driver.pool" "rebellions.ai/npu.deploy.driver" }}
{{- if hasKey $values.nodeSelector . }}
{{- fail (printf "%s.nodeSelector uses %s, which the controller sets from the selectors: select on another label" $at .) }}
{{- end }}
{{- end -}}
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "rbln.labels" (first .) | nindent 4 }}
spec:
  registry: {{ include "rbln.registry" (list (first .) $image.registry) | quote }}
  image: {{ $image.repository | quote }}
  version: {{ quote $tag }}
  imagePullPolicy: {{ $image.pullPolicy | quote }}
  {{- with $values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  smd:
    registry: {{ include "rbln.registry" (list (first .) $smd.registry) | quote }}
    image: {{ $smd.repository | quote }}
  {{- range $key := list "nodeSelector" "annotations" }}
  {{- with get $values $key }}
  {{ $key }}: {{ include "rbln.strings" (list (print $at "." $key) .) }}
  {{- end }}
  {{- end }}
  {{- with $values.env }}
  env: {{ include "rbln.env" (list (print $at ".env") .) }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  {{- with $values.resources }}
  resources:
    {{- range $kind, $amounts := . }}
    {{- with $amounts }}
    {{ $kind }}:
      {{- /* The CRD takes no fraction, such as cpu: 0.5, unless it is a string. */}}
      {{- range $name, $amount := . }}
      {{ quote $name }}: {{ toJson $amount | trimAll "\"" | quote }}
      {{- end }}
    {{- end }}
    {{- end }}
  {{- end }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
{{- end }}
