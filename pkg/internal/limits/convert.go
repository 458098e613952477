package limits

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"rbln-npu-operator/pkg/internal/shape"
)

// maxNPUs is the most devices that a node can offer.
const maxNPUs = resourcev1.ResourceSliceMaxDevices

// Totals returns the NPUs that Kubernetes counts for a pod's stated limits: the sum over the containers that run
// together, or the sum over an init container and the sidecars before it, whichever is more. A total above maxNPUs is
// cut to maxNPUs+1, so that sums of totals cannot overflow.
func Totals(pod *corev1.Pod) map[corev1.ResourceName]int64 {
	totals := map[corev1.ResourceName]int64{}
	for name, quantity := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true}) {
		if !slices.Contains(Resources, name) || quantity.Sign() <= 0 {
			continue
		}
		totals[name] = maxNPUs + 1
		if quantity.CmpInt64(maxNPUs) <= 0 {
			totals[name] = quantity.Value()
		}
	}
	return totals
}

// Convert replaces the NPU limits of a Valid pod by claims. The resources in keepAsZero stay in the containers'
// limits with the value 0, and the others are removed.
func Convert(pod *corev1.Pod, placement Placement, keepAsZero []corev1.ResourceName) error {
	stated, totals := Stated(pod), Totals(pod)
	for name, total := range totals {
		if total > maxNPUs {
			return fmt.Errorf("the pod asks for too many of %s, since no node has more than %d: "+
				"spread the work over several pods", name, maxNPUs)
		}
	}
	if len(stated) == 0 {
		return nil
	}
	for _, name := range Resources {
		if totals[name] > 0 {
			addClaims(pod, Template{name, int(totals[name]), placement})
		}
	}
	for _, limit := range stated {
		container := containerNamed(pod, limit.Container)
		if slices.Contains(keepAsZero, limit.Resource) {
			setLimit(container, limit.Resource, 0)
		} else {
			removeLimit(container, limit.Resource)
		}
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, Annotation, Describe(stated))
	return nil
}

// addClaims gives a pod all its NPUs of one resource. It adds several claims if the NPUs exceed shape.MaxNPUs.
func addClaims(pod *corev1.Pod, all Template) {
	shares := divide(pod, all.Resource, all.NPUs)
	for first := 0; first < all.NPUs; first += shape.MaxNPUs {
		template := Template{all.Resource, min(all.NPUs-first, shape.MaxNPUs), all.Placement}
		name := template.Name()
		if first > 0 {
			name += fmt.Sprint("-from-", first)
		}
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{
			Name: name, ResourceClaimTemplateName: new(template.Name()),
		})

		for _, share := range shares {
			var references []corev1.ResourceClaim
			for _, npu := range share.npus {
				if npu >= first && npu < first+template.NPUs {
					references = append(references, corev1.ResourceClaim{Name: name, Request: shape.Request(npu - first)})
				}
			}
			if len(references) == template.NPUs {
				references = []corev1.ResourceClaim{{Name: name}}
			}
			share.container.Resources.Claims = append(share.container.Resources.Claims, references...)
		}
	}
}

// Restore undoes Convert. A copy of a converted pod can then be admitted like the original.
func Restore(pod *corev1.Pod) error {
	converted := Converted(pod)
	if len(converted) == 0 {
		return nil
	}
	for _, limit := range converted {
		container := containerNamed(pod, limit.Container)
		if stated := npusOf(container, limit.Resource); stated != 0 && stated != limit.NPUs {
			return fmt.Errorf("container %s has a limit of %d for %s, and also a claim %s* that was made from a limit of %d: "+
				"remove one of them",
				limit.Container, stated, limit.Resource, TemplatePrefix, limit.NPUs)
		}
		setLimit(container, limit.Resource, limit.NPUs)
	}
	templates := templatesOf(pod)
	isOurs := func(name string) bool { return templates[name] != Template{} }
	for _, container := range containersOf(pod) {
		container.Resources.Claims = slices.DeleteFunc(container.Resources.Claims, func(c corev1.ResourceClaim) bool {
			return isOurs(c.Name)
		})
	}
	pod.Spec.ResourceClaims = slices.DeleteFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		return isOurs(c.Name)
	})
	delete(pod.Annotations, Annotation)
	return nil
}

// KeepConverted removes the limits that an update brings back to a converted pod, as a second `kubectl apply` does. A
// limit with another value stays, so that the API server refuses the change.
func KeepConverted(pod, stored *corev1.Pod) {
	templates := templatesOf(stored)
	for _, limit := range Converted(stored) {
		container, before := containerNamed(pod, limit.Container), containerNamed(stored, limit.Container)
		if container == nil || npusOf(container, limit.Resource) != limit.NPUs {
			continue
		}
		if _, keptAsZero := before.Resources.Limits[limit.Resource]; keptAsZero {
			setLimit(container, limit.Resource, 0)
		} else {
			removeLimit(container, limit.Resource)
		}
		// An apply replaces the whole list of claims if the container has claims of its own, so the references that
		// Convert added have to be put back.
		for _, reference := range before.Resources.Claims {
			if _, ours := templates[reference.Name]; ours && !slices.Contains(container.Resources.Claims, reference) {
				container.Resources.Claims = append(container.Resources.Claims, reference)
			}
		}
	}
}

func setLimit(container *corev1.Container, name corev1.ResourceName, npus int64) {
	for _, list := range []*corev1.ResourceList{&container.Resources.Limits, &container.Resources.Requests} {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		(*list)[name] = *resource.NewQuantity(npus, resource.DecimalSI)
	}
}

func removeLimit(container *corev1.Container, name corev1.ResourceName) {
	delete(container.Resources.Limits, name)
	delete(container.Resources.Requests, name)
}
