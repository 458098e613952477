{{- define "rbln.admissionClusterRules" }}
# The webhooks count the NPUs of each namespace, and see where there is room.
- apiGroups: [""]
  resources: [pods, resourcequotas, limitranges]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get, list, watch, create, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [rbln-admission]
  verbs: [list, watch, update]
# To tell the claims that Kubernetes makes from a tenant's imitations.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- if .Values.scheduling.preemption.enabled }}
# Preemption lets a waiting pod onto the node that is reserved for it, and tells in the pod's status how it stands.
# An annotation also wakes the pods that have waited for their node's agent.
- apiGroups: [""]
  resources: [pods, pods/status]
  verbs: [patch]
# To check that the pod would run there, and that its victims may be evicted.
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, devicetaintrules]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "rbln.admissionRules" }}
# The webhooks' certificate.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rbln-admission]
  verbs: [get, list, watch, create, patch, delete]
# The reservations, which have one ConfigMap for each namespace with a quota.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, update, delete]
{{- end }}

{{- include "rbln.defaults" . }}
{{- with include "rbln.admissionPort" . }}
apiVersion: v1
kind: Service
metadata:
  name: rbln-admission
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: rbln-npu-operator
    control-plane: controller-manager
  ports:
    # A replica without the webhooks has no port of that name, and so gets no requests.
    - name: https
      port: {{ . }}
      targetPort: admission
      protocol: TCP
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
# The controller writes the webhooks. This object is the chart's, so that an uninstall or a rollback removes them.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: rbln-admission
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
  annotations:
    # Azure's Kubernetes service would otherwise keep rewriting the webhooks' selectors.
    admissions.enforcer/disabled: "true"
{{- end }}
{{- end }}
