// Package limits converts the NPUs in a pod's `limits` into claims for aligned blocks, and reads from a
// converted pod what it asked for. It does no I/O.
//
// A pod gets one claim for each resource name, with as many NPUs as Kubernetes would count for the whole pod.
// The claim has one request for each NPU, and each container names the requests that are its own.
package limits

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// Annotation marks a converted pod, and tells people what the pod's limits were. The pod's claims have the
	// annotation too.
	Annotation = rbln.Prefix + "npu.limits"
	// PlacementAnnotation is where a pod's author chooses a Placement.
	PlacementAnnotation = rbln.Prefix + "npu.placement"
)

// Placement says how close together a pod's NPUs must be.
type Placement string

const (
	// Aligned waits for whole blocks. It is the default.
	Aligned Placement = "aligned"
	// Anywhere takes any free chips of a node.
	Anywhere Placement = "any"
)

// PlacementOf reads a pod's PlacementAnnotation.
func PlacementOf(pod *corev1.Pod) (Placement, error) {
	value := pod.Annotations[PlacementAnnotation]
	switch Placement(strings.ToLower(strings.TrimSpace(value))) {
	case Aligned, "":
		return Aligned, nil
	case Anywhere:
		return Anywhere, nil
	}
	return "", fmt.Errorf("the annotation %s is %.40q: set it to %s or %s", PlacementAnnotation, value, Aligned, Anywhere)
}

// Limit is the number of NPUs that one container asks for under one resource name.
type Limit struct {
	Container string
	Resource  corev1.ResourceName
	NPUs      int64
}

// Converted returns the limits that a pod had before Convert, or none if it was not converted. They are read
// from the pod's claims and not from the annotation's text, because a pod's owner can edit that text.
func Converted(pod *corev1.Pod) (all []Limit) {
	if _, marked := pod.Annotations[Annotation]; !marked {
		return nil
	}
	templates := templatesOf(pod)
	for _, container := range containersOf(pod) {
		npus := map[corev1.ResourceName]int64{}
		for _, reference := range container.Resources.Claims {
			template, ours := templates[reference.Name]
			if !ours {
				continue
			}
			if reference.Request == "" { // The container uses the whole claim.
				npus[template.Resource] += int64(template.NPUs)
			} else {
				npus[template.Resource]++
			}
		}
		for _, resource := range Resources {
			if npus[resource] > 0 {
				all = append(all, Limit{container.Name, resource, npus[resource]})
			}
		}
	}
	return all
}

// Asked returns the limits that a pod's author wrote, whether or not the pod was converted.
func Asked(pod *corev1.Pod) []Limit {
	if converted := Converted(pod); len(converted) > 0 {
		return converted
	}
	return Stated(pod)
}

// Stated returns the limits above 0 that a pod has now.
func Stated(pod *corev1.Pod) (all []Limit) {
	for _, container := range containersOf(pod) {
		for _, resource := range Resources {
			if npus := npusOf(container, resource); npus > 0 {
				all = append(all, Limit{container.Name, resource, npus})
			}
		}
	}
	return all
}

// Describe formats limits as the Annotation has them, such as "serve: rebellions.ai/npu=4".
func Describe(all []Limit) string {
	parts := make([]string, len(all))
	for i, limit := range all {
		parts[i] = fmt.Sprintf("%s: %s=%d", limit.Container, limit.Resource, limit.NPUs)
	}
	return strings.Join(parts, ", ")
}

// Valid reports whether the API server would accept a pod's NPU limits. A pod with invalid limits must not be
// converted, so that its author gets the API server's own message.
func Valid(pod *corev1.Pod) bool {
	for _, container := range containersOf(pod) {
		for _, resource := range Resources {
			limit := container.Resources.Limits[resource]
			request, requested := container.Resources.Requests[resource]
			whole := limit.Sign() >= 0 && limit.CmpInt64(limit.Value()) == 0
			requestDiffers := requested && !request.Equal(limit)
			if !whole || requestDiffers {
				return false
			}
		}
	}
	return true
}

// templatesOf returns a pod's Templates, by the name that their claims have in the pod.
func templatesOf(pod *corev1.Pod) map[string]Template {
	templates := map[string]Template{}
	for _, claim := range pod.Spec.ResourceClaims {
		if template, found := TemplateOf(claim); found && strings.HasPrefix(claim.Name, TemplatePrefix) {
			templates[claim.Name] = template
		}
	}
	return templates
}

// containersOf returns the init containers and then the others, which is the order in which they start.
func containersOf(pod *corev1.Pod) (all []*corev1.Container) {
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// containerNamed returns nil if the pod has no such container.
func containerNamed(pod *corev1.Pod, name string) *corev1.Container {
	all := containersOf(pod)
	if i := slices.IndexFunc(all, func(container *corev1.Container) bool { return container.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

func npusOf(container *corev1.Container, resource corev1.ResourceName) int64 {
	quantity := container.Resources.Limits[resource]
	return quantity.Value()
}
