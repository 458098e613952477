{{- include "rbln.defaults" . }}
{{- $node := include "rbln.canary" . }}
{{- if $node }}
{{- if and .Release.IsInstall (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Node" "" $node)) }}
{{- fail (printf "canary.node is %s, and the cluster has no such node: take a name from kubectl get nodes" $node) }}
{{- end }}
{{- $spec := (include "rbln.policy" . | fromYaml).spec }}
{{- $operator := .Values.operator }}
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
      {{- $labels := set (include "rbln.labels" . | fromYaml) "app.kubernetes.io/component" "rbln-canary" }}
      {{- include "rbln.podMetadata" (list . $labels) | nindent 6 }}
    spec:
      serviceAccountName: rbln-canary
      {{- include "rbln.controllerPod" . | nindent 6 }}
      # So that the node has the agent's image before the vendor's pods leave.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchFields:
                  - {key: metadata.name, operator: In, values: [{{ quote $node }}]}
      tolerations: {{ concat ($operator.tolerations | default list) (dig "podDefaults" "tolerations" list $spec) | uniq | toJson }}
      containers:
        - name: canary
          {{- include "rbln.controllerContainer" (list . $operator.resources) | nindent 10 }}
          command: [/usr/bin/rbln-controller, canary]
          args: {{ include "rbln.loggingArgs" . }}
          env:
            {{- include "rbln.installEnv" . | nindent 12 }}
{{- end }}
