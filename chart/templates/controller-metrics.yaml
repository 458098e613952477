{{- if not (include "rbln.canary" .) }}
{{- include "rbln.defaults" . }}
{{- if .Values.operator.metrics.enabled }}
{{- $port := int .Values.operator.metrics.port }}
{{- if or (lt $port 1) (eq $port 8081) }}
{{- fail "operator.metrics.port must be from 1 to 65535, and not 8081, which the probes use. To serve no metrics, set operator.metrics.enabled=false" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: rbln-operator-controller-manager-metrics-service
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
    app.kubernetes.io/component: rbln-controller
    control-plane: controller-manager
spec:
  selector:
    app.kubernetes.io/name: rbln-npu-operator
    control-plane: controller-manager
  ports:
    - name: https
      port: {{ $port }}
      targetPort: https
      protocol: TCP
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbln-metrics-reader
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- end }}
{{- end }}
