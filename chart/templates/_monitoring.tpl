{{/* Takes (list root kind). Gives "true" where the Prometheus operator's CRD of that kind exists. */}}
{{- define "rbln.monitoringServes" -}}
{{- if (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) }}true{{ end }}
{{- end }}

{{/* Takes (list root name labels). Gives the chart's labels with the user's over them, as JSON. */}}
{{- define "rbln.labelsWith" -}}
{{- $labels := include "rbln.labels" (first .) | fromYaml }}
{{- range $key, $value := include "rbln.strings" (rest .) | fromJson }}
{{- $_ := set $labels $key $value }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{/* Takes (list name serviceMonitor). Gives an endpoint's interval and timeout. */}}
{{- define "rbln.scrapeTiming" -}}
{{- $seconds := dict }}
{{- range $key := list "interval" "scrapeTimeout" }}
{{- $text := get (last $) $key | toString | nospace | lower }}
{{- $total := 0.0 }}
{{- if regexMatch `^([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$` $text }}
{{- range regexFindAll `[0-9]+[a-z]+` $text -1 }}
{{- $total = addf $total (mulf (regexFind `[0-9]+` .) (get (dict "h" 3600 "m" 60 "s" 1 "ms" 0.001) (regexFind `[a-z]+` .))) }}
{{- end }}
{{- end }}
{{- if not $total }}
{{- fail (printf "%s.%s must be a duration in whole h, m or s, such as 30s or 1m30s, not %q" (first $) $key $text) }}
{{- end }}
{{- $_ := set $seconds $key $total }}
{{ $key }}: {{ quote $text }}
{{- end }}
{{- /* The Prometheus operator would drop the ServiceMonitor, and say so only in its log. */}}
{{- if gt $seconds.scrapeTimeout $seconds.interval }}
{{- fail (printf "%s.scrapeTimeout is longer than the interval: shorten it" (first .)) }}
{{- end }}
{{- end }}
