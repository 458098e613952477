{{- if not (include "rbln.canary" .) }}
{{- /* Also with driver.enabled=false, for RBLNDrivers written by hand. They have no rights and no token. */}}
{{- range list "rbln-driver" "rbln-smd" }}
{{- /* The vendor's operator may have made it. Helm would refuse that one, and its pods need it as it is. */}}
{{- $live := lookup "v1" "ServiceAccount" $.Release.Namespace . }}
{{- if or (not $live) (include "rbln.owned" (list $ $live)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
{{- end }}
