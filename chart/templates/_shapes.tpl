{{/* These two do what pkg/internal/shape does, and a test of the kubectl plugin compares the results. */}}

{{/* Takes (list name shape), where a shape is a number or a map. Gives npus, product, family and name as JSON. */}}
{{- define "rbln.shape" -}}
{{- $at := first . }}
{{- $given := kindIs "map" (last .) | ternary (last .) (dict "npus" (last .)) }}
{{- $npus := $given.npus | default 0 | toString | trim }}
{{- $product := $given.product | default "" | trim | upper }}
{{- $family := $given.family | default "" | trim | lower }}
{{- $name := $given.name | default "" | trim | default (print "npu-" $npus "-" $product $family | lower | trimSuffix "-") }}
{{- if not (has $npus (list "1" "2" "4" "8" "16" "32")) }}
{{- fail (printf "%s: a shape has 1, 2, 4, 8, 16 or 32 NPUs, not %s: set npus to one of these" $at $npus) }}
{{- else if and $product $family }}
{{- fail (printf "%s: a product already has a family: give one of the two" $at) }}
{{- else if not (regexMatch `^(RBLN-[A-Z0-9]{1,32})?$` $product) }}
{{- fail (printf "%s: %q is not a product such as RBLN-CA25" $at $product) }}
{{- else if not (has $family (list "" "atom" "rebel100")) }}
{{- fail (printf "%s: %q is not a family: use atom or rebel100" $at $family) }}
{{- else if or (gt (len $name) 253) (not (regexMatch `^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$` $name)) }}
{{- fail (printf "%s: the name %q must have at most 253 lower-case letters, digits, inner dashes and dots" $at $name) }}
{{- end }}
{{- toJson (dict "npus" $npus "product" $product "family" $family "name" $name) }}
{{- end }}

{{/* Takes (list shape driver), with a shape from rbln.shape. Gives a claim's `devices` as YAML. */}}
{{- define "rbln.shapeClaim" -}}
{{- $shape := first . }}
{{- $driver := last . }}
{{- $npus := atoi $shape.npus }}
{{- $attributes := printf "device.attributes[%q]" $driver -}}
requests:
{{- $period := gt $npus 8 | ternary 4 $npus }}
{{- range $place := until $npus }}
  {{- $terms := list }}
  {{- if gt $npus 1 }}
  {{- $terms = append $terms (printf "%s.position %% %d == %d" $attributes $period (mod $place $period)) }}
  {{- end }}
  {{- range $key := list "product" "family" }}
  {{- with get $shape $key }}
  {{- $terms = append $terms (printf "%s.%s == %q" $attributes $key .) }}
  {{- end }}
  {{- end }}
  - name: npu-{{ $place }}
    exactly:
      deviceClassName: {{ quote $driver }}
      {{- with $terms }}
      selectors:
        {{- if gt $npus 8 }}
        - cel:
            expression: {{ printf "%s.position %% %d / 4 == %d" $attributes $npus (div $place 4) | quote }}
        {{- end }}
        - cel:
            expression: {{ join " && " . | quote }}
      {{- end }}
{{- end }}
{{- if gt $npus 1 }}
constraints:
  - matchAttribute: {{ printf "%s/block%d" $driver $npus | quote }}
{{- end }}
{{- end }}
