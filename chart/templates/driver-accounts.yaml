{{- /* Also with driver.enabled=false, for RBLNDrivers written by hand. They have no rights and no token. */}}
{{- range list "rbln-driver" "rbln-smd" }}
{{- /* Helm would refuse one that the vendor's operator has made, which serves as well. */}}
{{- $live := lookup "v1" "ServiceAccount" $.Release.Namespace . }}
{{- if or (not $live) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) }}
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
