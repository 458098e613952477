{{/* Gives "true" or "false". */}}
{{- define "rbln.driverImageCheck" -}}
{{ include "rbln.bool" (list "operator.driverImageCheck" (.Values.operator | default dict).driverImageCheck) | default "true" }}
{{- end }}

{{/* Takes (list name value default). Gives a whole number, where an explicit 0 stays 0. */}}
{{- define "rbln.count" -}}
{{- $value := index . 1 }}
{{- $text := kindIs "invalid" $value | ternary "" (toJson $value) | trimAll "\"" | trim | default (last . | toString) }}
{{- if not (regexMatch `^(0|[1-9][0-9]{0,8})$` $text) }}
{{- fail (printf "%s must be a whole number, 0 or more, not %s" (first .) $text) }}
{{- end }}
{{- $text }}
{{- end }}

{{/* Takes (list name value allowed...). Fails unless the value is empty, or a map with no other keys. */}}
{{- define "rbln.keys" -}}
{{- $allowed := slice . 2 }}
{{- with index . 1 }}
{{- if not (kindIs "map" .) }}
{{- fail (printf "%s must be a map with the keys %s" (first $) (join ", " $allowed)) }}
{{- end }}
{{- range $key, $_ := . }}
{{- if not (has $key $allowed) }}
{{- fail (printf "%s has no key %s: its keys are %s" (first $) $key (join ", " $allowed)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes driver.upgradePolicy and gives the policy's field of that name, without "", which Kubernetes 1.20 refuses as null. */}}
{{- define "rbln.upgradePolicy" -}}
{{- $at := "driver.upgradePolicy" }}
{{- include "rbln.keys" (list $at . "autoUpgrade" "maxParallelUpgrades" "waitForCompletion" "npuPodDeletion" "drain" "reboot") }}
{{- include "rbln.keys" (list (print $at ".waitForCompletion") .waitForCompletion "podSelector" "timeoutSeconds") }}
{{- include "rbln.keys" (list (print $at ".npuPodDeletion") .npuPodDeletion "force" "deleteEmptyDirData" "timeoutSeconds") }}
{{- include "rbln.keys" (list (print $at ".drain") .drain "enable" "force" "deleteEmptyDirData" "podSelector" "timeoutSeconds") }}
{{- include "rbln.keys" (list (print $at ".reboot") .reboot "enable" "rebootTimeoutSeconds" "image") }}
{{- $wait := .waitForCompletion | default dict }}
{{- $deletion := .npuPodDeletion | default dict }}
{{- $drain := .drain | default dict }}
{{- $reboot := .reboot | default dict }}
{{- range $key, $block := dict "waitForCompletion" $wait "drain" $drain }}
{{- if not (kindIs "string" ($block.podSelector | default "")) }}
{{- fail (printf "%s.%s.podSelector is a label selector in one string, such as app=training" $at $key) }}
{{- end }}
{{- end -}}
autoUpgrade: {{ include "rbln.bool" (list (print $at ".autoUpgrade") .autoUpgrade) | default "false" }}
maxParallelUpgrades: {{ include "rbln.count" (list (print $at ".maxParallelUpgrades") .maxParallelUpgrades 1) }}
waitForCompletion:
  {{- with $wait.podSelector }}
  podSelector: {{ quote . }}
  {{- end }}
  timeoutSeconds: {{ include "rbln.count" (list (print $at ".waitForCompletion.timeoutSeconds") $wait.timeoutSeconds 0) }}
podDeletion:
  {{- range list "force" "deleteEmptyDirData" }}
  {{ . }}: {{ include "rbln.bool" (list (print $at ".npuPodDeletion." .) (get $deletion .)) | default "false" }}
  {{- end }}
  timeoutSeconds: {{ include "rbln.count" (list (print $at ".npuPodDeletion.timeoutSeconds") $deletion.timeoutSeconds 300) }}
drain:
  {{- range list "enable" "force" "deleteEmptyDirData" }}
  {{ . }}: {{ include "rbln.bool" (list (print $at ".drain." .) (get $drain .)) | default "false" }}
  {{- end }}
  {{- with $drain.podSelector }}
  podSelector: {{ quote . }}
  {{- end }}
  timeoutSeconds: {{ include "rbln.count" (list (print $at ".drain.timeoutSeconds") $drain.timeoutSeconds 300) }}
reboot:
  enable: {{ include "rbln.bool" (list (print $at ".reboot.enable") $reboot.enable) | default "false" }}
  rebootTimeoutSeconds: {{ include "rbln.count" (list (print $at ".reboot.rebootTimeoutSeconds") $reboot.rebootTimeoutSeconds 0) }}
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
{{- include "rbln.keys" (list (print $at ".image") $values.image "registry" "repository" "tag" "pullPolicy") }}
{{- include "rbln.keys" (list (print $at ".smd") $values.smd "image") }}
{{- $image := $values.image | default dict }}
{{- $smd := ($values.smd | default dict).image | default dict }}
{{- include "rbln.keys" (list (print $at ".smd.image") $smd "registry" "repository") }}
{{- if not (has (kindOf $image.tag) (list "string" "int64" "invalid")) }}
{{- fail (printf "%s.image.tag was read as a number, which can change it (3.10 becomes 3.1): put it in quotes" $at) }}
{{- end }}
{{- $tag := kindIs "invalid" $image.tag | ternary "" (toString $image.tag) | trim }}
{{- if not (regexMatch `^\w[\w.-]*$` $tag) }}
{{- fail (printf "%s.image.tag must be a release of the driver, such as \"3.2.2\", not %q" $at $tag) }}
{{- end }}
{{- if not (kindIs "map" ($values.nodeSelector | default dict)) }}
{{- fail (printf "%s.nodeSelector is a map of labels, such as {team: ml}" $at) }}
{{- end }}
{{- range list "rebellions.ai/npu.driver.owner" "rebellions.ai/npu.driver.pool" "rebellions.ai/npu.deploy.driver" }}
{{- if hasKey ($values.nodeSelector | default dict) . }}
{{- fail (printf "%s.nodeSelector uses %s, which the controller sets from the selectors: select on another label" $at .) }}
{{- end }}
{{- end }}
{{- $secrets := $values.imagePullSecrets | default list }}
{{- range kindIs "slice" $secrets | ternary $secrets (list dict) }}
{{- if not (kindIs "string" .) }}
{{- fail (printf "%s.imagePullSecrets is a list of names, such as [drivercred]" $at) }}
{{- end }}
{{- end -}}
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "rbln.labels" (first .) | nindent 4 }}
spec:
  registry: {{ $image.registry | default "repo.rebellions.ai" | quote }}
  image: {{ $image.repository | default "rebellions/rbln-driver" | quote }}
  version: {{ quote $tag }}
  imagePullPolicy: {{ $image.pullPolicy | default "IfNotPresent" | quote }}
  {{- with $secrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  smd:
    registry: {{ $smd.registry | default "repo.rebellions.ai" | quote }}
    image: {{ $smd.repository | default "rebellions/rbln-smd" | quote }}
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
