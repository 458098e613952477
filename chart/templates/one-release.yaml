{{- /* The binding also tells of an installation that was applied from helm template. */}}
{{- $others := list }}
{{- with lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "rbln-controller" }}
{{- $others = append $others (list (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) (.subjects | default (list dict) | first).namespace) }}
{{- end }}
{{- with dig "data" "node" "" (lookup "v1" "ConfigMap" .Release.Namespace "rbln-canary") }}
{{- if ne . (include "rbln.canary" $) }}
{{- fail (printf "this namespace has a canary on the node %s, and an upgrade would take the agent from under its pods: keep canary.node=%s, or uninstall the canary first" . .) }}
{{- end }}
{{- end }}
{{- with lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "rbln-canary" }}
{{- $canary := list (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) (.subjects | default (list dict) | first).namespace }}
{{- if or (ne (first $canary) $.Release.Name) (ne (last $canary) $.Release.Namespace) }}
{{- include "rbln.refuseLeftovers" (prepend $canary $) }}
{{- fail (printf "this cluster already has a canary: first give its node back, with helm uninstall %s --namespace %s" (first $canary) (last $canary)) }}
{{- end }}
{{- end }}
{{- /* A canary is meant to run beside the vendor's policy. */}}
{{- if and (.Capabilities.APIVersions.Has "rebellions.ai/v1beta1/RBLNClusterPolicy") (not (include "rbln.canary" .)) }}
{{- with dig "metadata" "annotations" dict (lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "rbln-cluster-policy") }}
{{- $others = append $others (list (get . "meta.helm.sh/release-name") (get . "meta.helm.sh/release-namespace")) }}
{{- end }}
{{- end }}
{{- range $others }}
{{- if and (first .) (last .) (or (ne (first .) $.Release.Name) (ne (last .) $.Release.Namespace)) }}
{{- include "rbln.refuseLeftovers" (prepend . $) }}
{{- fail (printf "this cluster already has an NPU operator, the release %s in the namespace %s, and two would hand out the same NPUs: upgrade that release, or uninstall it first" (first .) (last .)) }}
{{- end }}
{{- end }}
