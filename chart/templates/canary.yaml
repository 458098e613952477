{{- include "rbln.defaults" . }}
{{- $node := include "rbln.canary" . }}
{{- if $node }}
{{- if and .Release.IsInstall (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Node" "" $node)) }}
{{- fail (printf "canary.node is %s, and the cluster has no such node: take a name from kubectl get nodes" $node) }}
{{- end }}
{{- $spec := (include "rbln.policy" . | fromYaml).spec }}
{{- $image := include "rbln.image" . }}
{{- $operator := .Values.operator }}
{{- $pullPolicy := $operator.image.pullPolicy | default "IfNotPresent" }}
{{- /* A canary is installed with --skip-crds, or Helm 4 would apply ours over the vendor's. */}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "rblnnodes.rebellions.ai" }}
{{- if or (not $crd) (eq (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $crd) .Release.Namespace) }}
{{ .Files.Get "crds/rebellions.ai_rblnnodes.yaml" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbln-canary
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
data:
  node: {{ quote $node }}
  api: {{ include "rbln.canaryAPI" (list . $spec) }}
  spec: {{ toJson $spec | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbln-canary
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  replicas: 1
  # It elects no leader.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: rbln-npu-operator
      app.kubernetes.io/component: rbln-canary
  template:
    metadata:
      labels:
        {{- include "rbln.labels" . | nindent 8 }}
        app.kubernetes.io/component: rbln-canary
    spec:
      serviceAccountName: rbln-canary
      nodeSelector:
        kubernetes.io/os: linux
      # So that the node has the agent's image before the vendor's pods leave.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchFields:
                  - {key: metadata.name, operator: In, values: [{{ quote $node }}]}
      tolerations: {{ concat ($operator.tolerations | default list) (dig "podDefaults" "tolerations" list $spec) | uniq | toJson }}
      securityContext:
        {{- $security := dict "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- include "rbln.overlay" (list $security $operator.securityContext) }}
        {{- toYaml $security | nindent 8 }}
      {{- with $operator.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: canary
          image: {{ quote $image }}
          imagePullPolicy: {{ quote $pullPolicy }}
          command: [/usr/bin/rbln-controller, canary]
          args: {{ include "rbln.loggingArgs" . }}
          env:
            - {name: OPERATOR_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - {name: AGENT_IMAGE, value: {{ quote $image }}}
            - {name: AGENT_IMAGE_PULL_POLICY, value: {{ quote $pullPolicy }}}
            - {name: AGENT_IMAGE_PULL_SECRETS, value: {{ join "," $operator.imagePullSecrets | quote }}}
          {{- with include "rbln.resources" $operator.resources | fromJson }}
          resources: {{ toJson . }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
