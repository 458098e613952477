{{- /* Stops an upgrade of the vendor's release that would cost a job. Helm renders before it changes anything. */}}
{{- include "rbln.defaults" . }}
{{- if .Release.IsUpgrade }}
{{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
{{- if and (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "node-feature-discovery") (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name) }}
{{- fail (printf "this upgrade would remove Node Feature Discovery (DaemonSet %s), which is a subchart of the release. Its labels would go from every node, and with them the pods that select on them. Install it as a release of its own, upgrade the vendor's chart with nfd.enabled=false, and try again" .metadata.name) }}
{{- end }}
{{- end }}

{{- if and (.Capabilities.APIVersions.Has "rebellions.ai/v1beta1/RBLNClusterPolicy") (not (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "rbln-controller")) }}
{{- $plugin := include "rbln.bool" (list "devicePlugin.enabled" .Values.devicePlugin.enabled) }}
{{- $dra := include "rbln.bool" (list "draKubeletPlugin.enabled" .Values.draKubeletPlugin.enabled) }}
{{- $toDRA := or (eq $dra "true") (and (eq $plugin "false") (not $dra)) }}
{{- $names := list }}
{{- if and (not $toDRA) (ne $plugin "false") }}
{{- $generic := ne (include "rbln.bool" (list "devicePlugin.useGenericResourceName" .Values.devicePlugin.useGenericResourceName)) "false" }}
{{- $names = $generic | ternary (list "rebellions.ai/npu") (list "rebellions.ai/ATOM" "rebellions.ai/REBEL") }}
{{- end }}
{{- $stops := list }}

{{- range $pod := (lookup "v1" "Pod" "" "").items }}
{{- if and $pod.spec.nodeName (not (has $pod.status.phase (list "Succeeded" "Failed"))) (not $pod.status.extendedResourceClaimStatus) }}
{{- $who := printf "pod %s/%s" $pod.metadata.namespace $pod.metadata.name }}
{{- range concat ($pod.spec.initContainers | default list) $pod.spec.containers }}
{{- range $name, $count := dig "resources" "limits" dict . }}
{{- if or (not (hasPrefix "rebellions.ai/" $name)) (eq (toString $count) "0") }}
{{- else if not (has $name (list "rebellions.ai/npu" "rebellions.ai/ATOM" "rebellions.ai/REBEL")) }}
{{- $stops = append $stops (printf "%s has %s, and holders of passthrough devices or virtual functions cannot be adopted: stop it first" $who $name) }}
{{- else if not (has $name $names) }}
{{- $stops = append $stops (printf "%s has %s from the device plugin, which these values would not serve: keep the vendor's API and resource names for this upgrade" $who $name) }}
{{- else if and $pod.spec.initContainers (eq $pod.status.phase "Pending") }}
{{- $stops = append $stops (printf "%s is still in its init containers: wait until it runs" $who) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Capabilities.APIVersions.Has "resource.k8s.io/v1/ResourceClaim" }}
{{- $theirs := dig "spec" "draKubeletPlugin" "driverName" "npu.rebellions.ai" (lookup "rebellions.ai/v1beta1" "RBLNClusterPolicy" "" "rbln-cluster-policy") }}
{{- range $claim := (lookup "resource.k8s.io/v1" "ResourceClaim" "" "").items }}
{{- $pods := list }}
{{- range dig "status" "reservedFor" list $claim }}{{ $pods = append $pods .name }}{{ end }}
{{- $who := printf "pod %s/%s (claim %s)" $claim.metadata.namespace (join ", " $pods) $claim.metadata.name }}
{{- range dig "status" "allocation" "devices" "results" list $claim }}
{{- if ne .driver $theirs }}
{{- else if not (regexMatch `^rbln[0-9]+$` .device) }}
{{- $stops = append $stops (printf "%s has %s, and holders of passthrough devices or virtual functions cannot be adopted: stop it first" $who .device) }}
{{- else if or (not $toDRA) (ne $theirs (include "rbln.driverName" $)) }}
{{- $stops = append $stops (printf "%s has NPUs through DRA, which these values would not serve: set draKubeletPlugin.enabled=true, and keep the driverName" $who) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range (lookup "v1" "Node" "" "").items }}
{{- $state := dig "metadata" "labels" "rebellions.ai/npu-driver-upgrade-state" "upgrade-done" . }}
{{- if ne $state "upgrade-done" }}
{{- $stops = append $stops (printf "node %s is in the vendor's driver upgrade (%s): let that finish" .metadata.name $state) }}
{{- end }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "rebellions.ai/v1alpha1/RBLNDriver" }}
{{- with lookup "rebellions.ai/v1alpha1" "RBLNDriver" "" "rbln-driver" }}
{{- if or (ne (toString $.Values.driver.enabled) "true") (ne (toString .spec.version) (toString $.Values.driver.image.tag | trim)) }}
{{- $stops = append $stops (printf "the nodes run the driver %v, which these values would replace: set driver.enabled=true and driver.image.tag to that for this upgrade" .spec.version) }}
{{- end }}
{{- end }}
{{- end }}
{{- if lookup "apps/v1" "DaemonSet" "rbln-canary" "rbln-node" }}
{{- $stops = append $stops "the canary in the namespace rbln-canary still has a node: give that back first" }}
{{- end }}

{{- with uniq $stops }}
{{- fail (printf "nothing was changed, because taking over from the vendor's operator now would not be safe (%d reasons):\n  - %s" (len .) (slice . 0 (min 30 (len .)) | join "\n  - ")) }}
{{- end }}
{{- end }}
{{- end }}
