// Package podinfo answers the questions about a pod that the agent, the controller and the plugin all ask.
package podinfo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Finished reports whether none of the pod's containers will run again.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Ready reports whether the pod has that condition, which a terminating one may too.
func Ready(pod *corev1.Pod) bool { return Has(pod, corev1.PodReady) }

// Has reports whether a condition of the pod is true.
func Has(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
}

// Unschedulable returns the condition in which the scheduler says that no node fits the pod, or nil. A pod with a
// scheduling gate has none, since a queue such as Kueue holds it back on purpose.
func Unschedulable(pod *corev1.Pod) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// HasLimit reports whether a container of the pod has a limit above 0 for a resource that counts accepts.
func HasLimit(pod *corev1.Pod, counts func(resource string) bool) bool {
	return len(limitedResources(pod, counts)) > 0
}

// PluginResources returns, sorted, those resources in a pod's limits that counts accepts. It leaves out
// the ones that the scheduler turned into a claim, so the rest come from a device plugin.
func PluginResources(pod *corev1.Pod, counts func(resource string) bool) []string {
	return slices.DeleteFunc(limitedResources(pod, counts), func(name string) bool { return throughDRA(pod, name) })
}

func limitedResources(pod *corev1.Pod, counts func(resource string) bool) (names []string) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for name, quantity := range containers[i].Resources.Limits {
				if counts(string(name)) && !quantity.IsZero() {
					names = append(names, string(name))
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func throughDRA(pod *corev1.Pod, resource string) bool {
	claim := pod.Status.ExtendedResourceClaimStatus
	return claim != nil && slices.ContainsFunc(claim.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == resource })
}
