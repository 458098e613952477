{{/*
Takes (list root release namespace) and fails if that release has gone with its namespace. Helm kept its record there, so
it can no longer uninstall the release, and it refuses to give the objects that are left to a release of another name.
*/}}
{{- define "rbln.refuseLeftovers" -}}
{{- $root := first . }}
{{- $release := index . 1 }}
{{- $namespace := last . }}
{{- $exists := false }}
{{- range (lookup "apps/v1" "Deployment" $namespace "").items }}
{{- $exists = or $exists (has $release (list (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .))) }}
{{- end }}
{{- if not $exists }}
{{- range (lookup "v1" "Secret" $namespace "").items }}
{{- $exists = or $exists (hasPrefix (printf "sh.helm.release.v1.%s.v" $release) .metadata.name) }}
{{- end }}
{{- end }}
{{- if not $exists }}
{{- $kinds := list "clusterroles" "clusterrolebindings" "mutatingwebhookconfigurations" "validatingwebhookconfigurations" "configmaps" }}
{{- range $kind, $resource := dict
  "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" "validatingadmissionpolicies,validatingadmissionpolicybindings"
  "resource.k8s.io/v1/ResourceClaimTemplate" "resourceclaimtemplates"
  "rebellions.ai/v1alpha1/RBLNDriver" "rblndrivers"
  "rebellions.ai/v1beta1/RBLNClusterPolicy" "rblnclusterpolicies" }}
{{- if $root.Capabilities.APIVersions.Has $kind }}
{{- $kinds = append $kinds $resource }}
{{- end }}
{{- end }}
{{- $command := printf "kubectl delete %s -A -l app.kubernetes.io/name=rbln-npu-operator,app.kubernetes.io/instance=%s" (join "," $kinds) $release }}
{{- if $root.Capabilities.APIVersions.Has "rebellions.ai/v1beta1/RBLNClusterPolicy" }}
{{- $policy := lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "rbln-cluster-policy" }}
{{- $theirs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $policy) $release }}
{{- $labels := dig "metadata" "labels" dict $policy }}
{{- $selected := and (eq (get $labels "app.kubernetes.io/name") "rbln-npu-operator") (eq (get $labels "app.kubernetes.io/instance") $release) }}
{{- /* The vendor's chart may have labelled its policy in another way. */}}
{{- if and $theirs (not $selected) }}
{{- $command = print $command " && kubectl delete rblnclusterpolicy rbln-cluster-policy" }}
{{- end }}
{{- end }}
{{- fail (printf "the release %s in the namespace %s has gone, but its objects outside that namespace are left. Install under that name and namespace again, or first delete them with: %s" $release $namespace $command) }}
{{- end }}
{{- end }}
