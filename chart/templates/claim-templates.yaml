{{- if not (include "rbln.canary" .) }}
{{- include "rbln.defaults" . }}
{{- $namespaces := list }}
{{- range .Values.claimTemplates.namespaces }}
{{- if kindIs "float64" . }}
{{- fail (printf "claimTemplates.namespaces: %v was read as a number, which can change it: put it in quotes" .) }}
{{- end }}
{{- $namespace := kindIs "invalid" . | ternary "" (toString .) | trim }}
{{- if not (regexMatch `^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$` $namespace) }}
{{- fail (printf "claimTemplates.namespaces: %q is not a namespace's name, which has at most 63 lower-case letters, digits and inner dashes" $namespace) }}
{{- end }}
{{- $namespaces = append $namespaces $namespace | compact | uniq }}
{{- end }}

{{- $claims := dict }}
{{- range $i, $given := .Values.claimTemplates.shapes }}
{{- $shape := include "rbln.shape" (list (printf "claimTemplates.shapes[%d]" $i) $given) | fromJson }}
{{- $claim := include "rbln.shapeClaim" (list $shape (include "rbln.driverName" $)) }}
{{- if ne (get $claims $shape.name | default $claim) $claim }}
{{- fail (printf "claimTemplates.shapes has two different shapes called %s: give one of them another name" $shape.name) }}
{{- end }}
{{- $_ := set $claims $shape.name $claim }}
{{- end }}

{{- if and $namespaces $claims }}
{{- /* Offline, Helm knows no kinds, and only the version tells. */}}
{{- $apis := .Capabilities.APIVersions }}
{{- $assumed := and (not ($apis.Has "v1/Pod")) (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) }}
{{- if not (or $assumed ($apis.Has "resource.k8s.io/v1/ResourceClaimTemplate")) }}
{{- fail (printf "claimTemplates needs resource.k8s.io/v1, which Kubernetes serves from 1.34 and this cluster (%s) does not: empty claimTemplates.namespaces or, without a cluster, give `helm template` --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- end }}

{{- range $namespace := $namespaces }}
{{- range $name, $claim := $claims }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
spec:
  spec:
    devices:
      {{- $claim | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
