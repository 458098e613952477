{{- /* Gives the RBLNDrivers, each after a line of dashes. The check before a takeover needs them too. */}}
{{- define "rbln.drivers" }}
{{- include "rbln.defaults" . }}
{{- $driver := .Values.driver }}
{{- /* null drops an instance. Helm removes such a key itself only where the chart has a default for it. */}}
{{- $instances := dict }}
{{- range $key, $instance := $driver.instances }}
{{- if kindIs "map" $instance }}
{{- $_ := set $instances $key $instance }}
{{- end }}
{{- end }}
{{- if not $driver.enabled }}
{{- /* The vendor's default values have the families' instances beside enabled: false. */}}
{{- range $key, $_ := $instances }}
{{- if not (include "rbln.instanceFamily" $key) }}
{{- fail (printf "driver.instances.%s needs driver.enabled=true" $key) }}
{{- end }}
{{- end }}
{{- else }}
{{- include "rbln.awaitCRD" (list . "rblndrivers.rebellions.ai") }}
{{- if $driver.deployDefault }}
---
{{ include "rbln.driver" (list . "rbln-driver" "driver" $driver) }}
{{- else if not $instances }}
{{- fail "driver.deployDefault is false and driver.instances is empty, so no driver would be installed: add an instance, or set driver.enabled=false" }}
{{- end }}
{{- range $key, $instance := $instances }}
{{- $at := print "driver.instances." $key }}
{{- if not (regexMatch `^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$` $key) }}
{{- fail (printf "%s: a key has at most 40 lower-case letters, digits and inner dashes" $at) }}
{{- end }}
{{- $values := omit $driver "nodeSelector" "instances" "upgradePolicy" | deepCopy }}
{{- include "rbln.overlay" (list $values $instance) }}
{{- if not $values.nodeSelector }}
{{- $family := include "rbln.instanceFamily" $key }}
{{- if not $family }}
{{- fail (printf "%s needs a nodeSelector, which is not inherited. Only the keys atom and rebel100 select their NPU family without one" $at) }}
{{- end }}
{{- $_ := set $values "nodeSelector" (dict "rebellions.ai/npu.family" $family) }}
{{- end }}
---
{{ include "rbln.driver" (list $ (print "rbln-driver-" $key) $at $values) }}
{{- end }}
{{- end }}
{{- end }}

{{- if not (or (include "rbln.canary" .) (include "rbln.onePass" .)) }}
{{- range include "rbln.drivers" . | splitList "\n---\n" | rest }}
---
{{ include "rbln.resource" (list $ .) }}
{{- end }}
{{- end }}
