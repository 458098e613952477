{{- if not (include "rbln.canary" .) }}
{{- include "rbln.defaults" . }}
{{- $operator := .Values.operator }}
{{- $controller := include "rbln.controller" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $controller.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
    control-plane: controller-manager
spec:
  replicas: {{ toJson $operator.replicas }}
  selector:
    matchLabels:
      {{- toYaml $controller.selector | nindent 6 }}
  template:
    metadata:
      {{- include "rbln.podMetadata" (list . $controller.labels) | nindent 6 }}
    spec:
      serviceAccountName: rbln-controller
      {{- include "rbln.controllerPod" . | nindent 6 }}
      {{- with $operator.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # A standby is of use only on another node.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rbln-npu-operator
              control-plane: controller-manager
      {{- $tolerations := $operator.tolerations | default list }}
      {{- if eq (include "rbln.removeStartupTaint" .) "true" }}
      {{- /* Every node may have the taint, and only the controller removes it. */}}
      {{- $tolerations = append $tolerations (dict "key" "rebellions.ai/npu-not-ready" "operator" "Exists") }}
      {{- end }}
      tolerations:
        # Only the controller lifts these taints, and every node may have them.
        - {key: rebellions.ai/npu-driver-upgrade, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-agent-restart, operator: Exists, effect: NoSchedule}
        - {key: rebellions.ai/npu-reserved, operator: Exists, effect: NoSchedule}
      {{- with $tolerations }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if include "rbln.onePass" . }}
      initContainers:
        {{- include "rbln.applyResourcesContainer" . | nindent 8 }}
      {{- end }}
      containers:
        - name: manager
          {{- include "rbln.controllerContainer" (list . $operator.resources) | nindent 10 }}
          command: [/usr/bin/rbln-controller]
          {{- $args := include "rbln.loggingArgs" . | fromJsonArray }}
          {{- if $operator.metrics.enabled }}
          {{- $args = append $args (printf "--metrics-bind-address=:%d" (int $operator.metrics.port)) }}
          {{- end }}
          {{- with include "rbln.admissionPort" . }}
          {{- $args = append $args (print "--admission-port=" .) }}
          {{- end }}
          {{- if .Values.handBack }}
          {{- $args = append $args "--hand-back" }}
          {{- end }}
          args: {{ toJson $args }}
          env:
            {{- include "rbln.installEnv" . | nindent 12 }}
            {{- if not $operator.driverImageCheck }}
            - name: DRIVER_IMAGE_CHECK
              value: "false"
            {{- end }}
          ports:
            - name: probes
              containerPort: 8081
              protocol: TCP
            {{- if $operator.metrics.enabled }}
            - name: https
              containerPort: {{ int $operator.metrics.port }}
              protocol: TCP
            {{- end }}
            {{- with include "rbln.admissionPort" . }}
            - name: admission
              containerPort: {{ . }}
              protocol: TCP
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
{{- end }}
