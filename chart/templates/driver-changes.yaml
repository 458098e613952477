{{- /* Gives the specs of this release's RBLNDrivers by name, as {"before": ..., "after": ...}. A takeover has its own check. */}}
{{- define "rbln.driverSpecs" }}
{{- $before := dict }}
{{- $after := dict }}
{{- $installed := and .Release.IsUpgrade (.Capabilities.APIVersions.Has "rebellions.ai/v1alpha1/RBLNNode") }}
{{- if and $installed (not (include "rbln.canary" .)) (not (include "rbln.takeover" .)) }}
{{- range (lookup "rebellions.ai/v1alpha1" "RBLNDriver" "" "").items }}
{{- if include "rbln.owned" (list $ .) }}
{{- $_ := set $before .metadata.name .spec }}
{{- end }}
{{- end }}
{{- range include "rbln.drivers" . | splitList "\n---\n" | rest }}
{{- $driver := fromYaml . }}
{{- $_ := set $after $driver.metadata.name $driver.spec }}
{{- end }}
{{- end }}
{{- toJson (dict "before" $before "after" $after) }}
{{- end }}

{{- /* Gives a line of the notes for each RBLNDriver whose kernel driver this upgrade changes. */}}
{{- define "rbln.driverChanges" }}
{{- $specs := include "rbln.driverSpecs" . | fromJson }}
{{- range $name, $old := $specs.before }}
{{- $new := get $specs.after $name }}
{{- if not $new }}
  * {{ $name }} is removed, and its nodes offer no NPUs until they have another driver
{{- else if ne $old.version $new.version }}
  * {{ $name }} goes from {{ $old.version }} to {{ $new.version }}
{{- else if or (ne $old.image $new.image) (ne (toJson ($old.env | default list)) (toJson ($new.env | default list))) }}
  * {{ $name }} gets another image or env
{{- end }}
{{- end }}
{{- range $name, $new := $specs.after }}
{{- if and $specs.before (not (hasKey $specs.before $name)) }}
  * {{ $name }} is new, and gives the nodes that it selects {{ $new.version }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Removing an RBLNDriver deletes its pods on all nodes at once. A failure here comes before Helm has changed anything. */}}
{{- include "rbln.defaults" . }}
{{- $specs := include "rbln.driverSpecs" . | fromJson }}
{{- $removed := list }}
{{- range $name, $_ := $specs.before }}
{{- if not (hasKey $specs.after $name) }}
{{- $removed = append $removed $name }}
{{- end }}
{{- end }}
{{- if and $removed (not .Values.driver.forceRemoval) }}
{{- $held := dict }}
{{- range (lookup "rebellions.ai/v1alpha1" "RBLNNode" "" "").items }}
{{- if dig "status" "holders" list . }}
{{- $_ := set $held .metadata.name true }}
{{- end }}
{{- end }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $owner := dig "metadata" "labels" "rebellions.ai/npu.driver.owner" "" . }}
{{- if and (has $owner $removed) (hasKey $held .metadata.name) }}
{{- fail (printf "these values would remove the RBLNDriver %s, and with it the driver pod of the node %s, whose NPUs are in use. Nothing was changed. Pass the release's values with -f (helm get values %s -n %s shows them). To remove the driver, first stop the pods that hold its NPUs, or set driver.forceRemoval=true" $owner .metadata.name $.Release.Name $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- end }}
