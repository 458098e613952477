{{/* These two do what pkg/internal/shape does, and a test of the kubectl plugin compares the results. */}}

{{/* Takes (list name shape), where a shape is a number or a map. Gives npus, product, family and name as JSON. */}}
{{- define "rbln.shape" -}}
{{- $at := first . }}
{{- $given := kindIs "map" (last .) | ternary (last .) (dict "npus" (last .)) }}
{{- $npus := $given.npus | default 0 | toString | trim }}
{{- $product := $given.product | default "" | trim | upper }}
{{- $family := $given.family | default "" | trim | lower }}
{{- $nics := $given.nics | default 0 | toString | trim | default "0" }}
{{- $nicClass := $given.nicClass | default "" | trim }}
{{- $rdma := ne (toString $given.rdma | lower) "false" }}
{{- $name := print "npu-" $npus "-" $product $family | lower | trimSuffix "-" }}
{{- if ne $nics "0" }}
{{- $name = print $name "-nic-" $nics }}
{{- end }}
{{- $name = $given.name | default "" | trim | default $name }}
{{- $subdomain := `^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$` }}
{{- if not (has $npus (list "1" "2" "4" "8" "16" "32")) }}
{{- fail (printf "%s: a shape has 1, 2, 4, 8, 16 or 32 NPUs, not %s: set npus to one of these" $at $npus) }}
{{- else if and $product $family }}
{{- fail (printf "%s: a product already has a family: give one of the two" $at) }}
{{- else if not (regexMatch `^(RBLN-[A-Z0-9]{1,32})?$` $product) }}
{{- fail (printf "%s: %q is not a product such as RBLN-CA25" $at $product) }}
{{- else if not (has $family (list "" "atom" "rebel100")) }}
{{- fail (printf "%s: %q is not a family: use atom or rebel100" $at $family) }}
{{- else if not (regexMatch `^[0-8]$` $nics) }}
{{- fail (printf "%s: a shape has 0 to 8 NICs, not %s: for more, give the pod several claims" $at $nics) }}
{{- else if and (eq $nics "0") (or $nicClass (not $rdma)) }}
{{- fail (printf "%s: nicClass and rdma have no effect without NICs: set nics, or leave them out" $at) }}
{{- else if and (ne $nics "0") (eq $npus "32") }}
{{- fail (printf "%s: a claim holds at most 32 devices, so 32 NPUs leave no room for NICs: give the pod two claims of 16 NPUs, each with its own NICs" $at) }}
{{- else if and $nicClass (or (gt (len $nicClass) 253) (not (regexMatch $subdomain $nicClass))) }}
{{- fail (printf "%s: the nicClass %q is not a DeviceClass's name: `kubectl get deviceclasses` lists the cluster's" $at $nicClass) }}
{{- else if or (gt (len $name) 253) (not (regexMatch $subdomain $name)) }}
{{- fail (printf "%s: the name %q must have at most 253 lower-case letters, digits, inner dashes and dots" $at $name) }}
{{- end }}
{{- toJson (dict "npus" $npus "product" $product "family" $family "name" $name "nics" $nics "nicClass" ($nicClass | default "dranet") "rdma" $rdma) }}
{{- end }}

{{/* Takes (list shape driver), with a shape from rbln.shape. Gives a claim's `devices` as YAML. */}}
{{- define "rbln.shapeClaim" -}}
{{- $shape := first . }}
{{- $driver := last . }}
{{- $npus := atoi $shape.npus }}
{{- $nics := atoi $shape.nics }}
{{- if and $nics (hasSuffix $driver $shape.nicClass) }}
{{- fail (printf "claimTemplates.shapes: the nicClass %q is a class of NPUs: name one that selects dranet's devices" $shape.nicClass) }}
{{- end }}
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
{{- if $nics }}
  - name: nic
    exactly:
      deviceClassName: {{ quote $shape.nicClass }}
      count: {{ $nics }}
      {{- if $shape.rdma }}
      selectors:
        - cel:
            expression: 'has(device.attributes["dra.net"].rdma) && device.attributes["dra.net"].rdma'
      {{- end }}
{{- end }}
{{- if or (gt $npus 1) $nics }}
constraints:
{{- end }}
{{- if gt $npus 1 }}
  - matchAttribute: {{ printf "%s/block%d" $driver $npus | quote }}
    {{- if $nics }}
    requests:
      {{- range until $npus }}
      - npu-{{ . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- if $nics }}
  - matchAttribute: dra.net/numaNode
{{- end }}
{{- end }}
