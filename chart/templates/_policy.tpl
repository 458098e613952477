{{/* Takes (list name block). Gives the fields that the policy's blocks share, as lines indented by 4. */}}
{{- define "rbln.podFields" -}}
{{- $at := first . }}
{{- $block := last . }}
{{- range $key := list "labels" "annotations" "nodeSelector" }}
{{- with get $block $key }}
    {{ $key }}: {{ include "rbln.strings" (list (print $at "." $key) .) }}
{{- end }}
{{- end }}
{{- range $key := list "imagePullSecrets" "tolerations" "affinity" }}
{{- with get $block $key }}
    {{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $block.env }}
    env: {{ include "rbln.env" (list (print $at ".env") .) }}
{{- end }}
{{- with include "rbln.resources" $block.resources | fromJson }}
    resources: {{ toJson . }}
{{- end }}
{{- with include "rbln.updateStrategy" (list (print $at ".updateStrategy") $block.updateStrategy) | fromJson }}
    updateStrategy: {{ toJson . }}
{{- end }}
{{- $logging := dict }}
{{- range $key, $value := $block.logging }}
{{- if $value }}
{{- $_ := set $logging $key (toString $value) }}
{{- end }}
{{- end }}
{{- with $logging }}
    logging: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Gives requests and limits as JSON without empty amounts. The CRD takes a fraction only as a string. */}}
{{- define "rbln.resources" -}}
{{- $resources := dict }}
{{- range $kind, $given := . }}
{{- $amounts := dict }}
{{- range $name, $amount := $given }}
{{- if not (has (toJson $amount) (list "null" `""`)) }}
{{- $_ := set $amounts $name (toJson $amount | trimAll "\"") }}
{{- end }}
{{- end }}
{{- if $amounts }}
{{- $_ := set $resources $kind $amounts }}
{{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* Takes (list name strategy) and gives the strategy as JSON, without what is left empty. */}}
{{- define "rbln.updateStrategy" -}}
{{- $at := first . }}
{{- $given := last . | default dict }}
{{- $rolling := $given.rollingUpdate | default dict }}
{{- if not (regexMatch `^(null|0+%?)?$` (toJson $rolling.maxSurge | trimAll "\"")) }}
{{- fail (printf "%s.rollingUpdate.maxSurge must be 0: two agents on a node could hand out an NPU twice. Raise maxUnavailable instead" $at) }}
{{- end }}
{{- $strategy := dict }}
{{- with $given.type }}
{{- $_ := set $strategy "type" . }}
{{- end }}
{{- $unavailable := toJson $rolling.maxUnavailable | trimAll "\"" | replace "null" "" }}
{{- if and $unavailable (ne (toString $given.type) "OnDelete") }}
{{- if regexMatch `^0+%?$` $unavailable }}
{{- fail (printf "%s.rollingUpdate.maxUnavailable must be more than 0, since the agent never surges. To restart agents by hand, set the type OnDelete" $at) }}
{{- end }}
{{- $_ := set $strategy "rollingUpdate" (dict "maxUnavailable" (hasSuffix "%" $unavailable | ternary $unavailable (atoi $unavailable))) }}
{{- end }}
{{- toJson $strategy }}
{{- end }}

{{/* Takes containerToolkit.refreshInterval, where a bare 0 is a duration too. */}}
{{- define "rbln.refreshInterval" -}}
{{- $text := include "rbln.duration" (list "containerToolkit.refreshInterval" (eq (toString .) "0" | ternary "0s" .)) }}
{{- if regexMatch `^(0*[1-9][0-9]?(\.[0-9]+)?ms|0\.0[0-9]*[1-9][0-9]*s)$` $text }}
{{- fail "containerToolkit.refreshInterval must be 0s, or 100ms or more" }}
{{- end }}
{{- $text }}
{{- end }}

{{/* Gives something if a value, or any value below it, is neither empty nor false. */}}
{{- define "rbln.isSet" -}}
{{- if kindIs "map" . }}
{{- range . }}{{ include "rbln.isSet" . }}{{ end }}
{{- else if and . (ne (toString . | lower) "false") }}true{{ end }}
{{- end }}

{{/* Gives, as JSON, the paths of the values that are set and have no effect, each with the reason. */}}
{{- define "rbln.unused" -}}
{{- $known := (.Files.Get "generated.json" | fromJson).unused }}
{{- $found := dict }}
{{- range $path, $why := $known }}
{{- $value := $.Values }}
{{- range splitList "." $path }}
{{- $value = get $value . }}
{{- end }}
{{- if include "rbln.isSet" $value }}
{{- $_ := set $found $path $why }}
{{- end }}
{{- end }}
{{- range $key, $instance := .Values.driver.instances }}
{{- if and $instance (not $.Values.driver.enabled) }}
{{- $_ := set $found (print "driver.instances." $key) "driver.enabled is false" }}
{{- else if include "rbln.isSet" ($instance | default dict).manager }}
{{- $_ := set $found (print "driver.instances." $key ".manager") (get $known "driver.manager") }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}
