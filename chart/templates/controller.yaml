{{- include "rbln.defaults" . }}
{{- $image := include "rbln.image" . }}
{{- $operator := .Values.operator }}
{{- $pullPolicy := $operator.image.pullPolicy | default "IfNotPresent" }}
{{- $pullSecrets := $operator.imagePullSecrets }}
{{- /* A selector cannot change, and the vendor's release may have left a Deployment of this name. */}}
{{- $selector := dict "app.kubernetes.io/name" "rbln-npu-operator" "control-plane" "controller-manager" }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (print (include "rbln.prefix" .) "controller-manager") }}
{{- $selector = dig "spec" "selector" "matchLabels" $selector $live }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rbln.prefix" . }}controller-manager
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
    control-plane: controller-manager
spec:
  replicas: {{ kindIs "invalid" $operator.replicas | ternary 1 $operator.replicas | toJson }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels := dict "app.kubernetes.io/component" "rbln-controller" "control-plane" "controller-manager" }}
        {{- merge (deepCopy $selector) $labels (include "rbln.labels" . | fromYaml) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: rbln-controller
      nodeSelector:
        kubernetes.io/os: linux
      # The user is the image's own, so that OpenShift can pick another.
      securityContext:
        {{- $security := dict "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- include "rbln.overlay" (list $security $operator.securityContext) }}
        {{- toYaml $security | nindent 8 }}
      {{- with $pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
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
        # Only the controller lifts this taint, and every node may have it.
        - {key: rebellions.ai/npu-driver-upgrade, operator: Exists, effect: NoSchedule}
      {{- with $tolerations }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: manager
          image: {{ quote $image }}
          imagePullPolicy: {{ quote $pullPolicy }}
          command: [/usr/bin/rbln-controller]
          {{- $args := include "rbln.loggingArgs" . | fromJsonArray }}
          {{- if $operator.metrics.enabled }}
          {{- $args = append $args (printf "--metrics-bind-address=:%d" (int $operator.metrics.port)) }}
          {{- end }}
          args: {{ toJson $args }}
          env:
            - name: OPERATOR_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: AGENT_IMAGE
              value: {{ quote $image }}
            - name: AGENT_IMAGE_PULL_POLICY
              value: {{ quote $pullPolicy }}
            {{- with $pullSecrets }}
            - name: AGENT_IMAGE_PULL_SECRETS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- if eq (include "rbln.driverImageCheck" .) "false" }}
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
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with include "rbln.resources" $operator.resources | fromJson }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
