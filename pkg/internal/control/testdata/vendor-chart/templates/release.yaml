apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata: {name: rbln-cluster-policy}
spec: {devicePlugin: {version: v0.4.2}, draKubeletPlugin: {version: v0.1.2}}
---
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata: {name: rbln-driver}
spec: {version: 3.2.2}
{{- range $name := list "controller-manager" .Values.subchart | compact }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  selector:
    matchLabels: {control-plane: {{ $name }}, {{ $.Values.selector }}: theirs}
  template:
    metadata:
      labels: {control-plane: {{ $name }}, {{ $.Values.selector }}: theirs}
    spec:
      containers: [{name: manager, image: vendor}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: rbln-driver-startup-probe}
data: {startup-probe.sh: "exit 0"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rbln-driver}
rules: [{apiGroups: [""], resources: [nodes], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: driver-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbln-driver}
subjects: [{kind: ServiceAccount, name: rbln-driver, namespace: {{ .Release.Namespace }}}]
---
{{- $smd := dict "app.kubernetes.io/name" "rbln-npu-operator" "app.kubernetes.io/component" "rbln-smd" "rebellions.ai/driver-instance" "rbln-driver" | toJson }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rbln-driver-smd, labels: {{ $smd }}}
spec:
  selector: {matchLabels: {{ $smd }}}
  template:
    metadata: {labels: {{ $smd }}}
    spec:
      containers: [{name: main, image: vendor}]
