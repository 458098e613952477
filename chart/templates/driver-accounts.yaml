{{- if not (include "rbln.canary" .) }}
{{- /* Also with driver.enabled=false, for RBLNDrivers written by hand. They have no rights and no token. */}}
{{- range list "rbln-driver" "rbln-smd" }}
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
