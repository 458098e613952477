{{- /* Gives the RBLNDrivers, each after a line of dashes. The check before a takeover needs them too. */}}
{{- define "rbln.drivers" }}
{{- include "rbln.defaults" . }}
{{- $driver := .Values.driver }}
{{- $instances := $driver.instances }}
{{- if not $driver.enabled }}
{{- if $instances }}
{{- fail "driver.instances needs driver.enabled=true" }}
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
{{- if not ($instance | default dict).nodeSelector }}
{{- fail (printf "%s needs a nodeSelector, which is not inherited" $at) }}
{{- end }}
{{- $values := omit $driver "nodeSelector" "instances" "upgradePolicy" | deepCopy }}
{{- include "rbln.overlay" (list $values $instance) }}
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
