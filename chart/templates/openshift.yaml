{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
# The controller and the hooks need nothing: the default constraint admits them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbln-privileged
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbln-privileged
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rbln-privileged
subjects:
  {{- range list "rbln-node" "rbln-driver" "rbln-smd" }}
  - kind: ServiceAccount
    name: {{ . }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
