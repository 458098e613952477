{{/* Takes (list root resources) and gives what every container that runs rbln-controller has. */}}
{{- define "rbln.controllerContainer" -}}
{{- $root := first . -}}
image: {{ include "rbln.image" $root | quote }}
imagePullPolicy: {{ quote $root.Values.operator.image.pullPolicy }}
{{- with include "rbln.resources" (last .) | fromJson }}
resources: {{ toJson . }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Gives what the pods of the controller and of a canary share. */}}
{{- define "rbln.controllerPod" -}}
{{- $security := dict "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- include "rbln.overlay" (list $security .Values.operator.securityContext) -}}
nodeSelector:
  kubernetes.io/os: linux
# The user is the image's own, so that OpenShift can pick another.
securityContext: {{ toJson $security }}
{{- with .Values.operator.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Gives the variables from which those two make the agent's DaemonSet. */}}
{{- define "rbln.installEnv" -}}
- {name: OPERATOR_NAMESPACE, value: {{ quote .Release.Namespace }}}
- {name: AGENT_IMAGE, value: {{ include "rbln.image" . | quote }}}
- {name: AGENT_IMAGE_PULL_POLICY, value: {{ quote .Values.operator.image.pullPolicy }}}
{{- with .Values.operator.imagePullSecrets }}
- {name: AGENT_IMAGE_PULL_SECRETS, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}
