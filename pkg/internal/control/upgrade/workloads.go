package upgrade

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/prose"
)

// workloads are the unfinished pods on a node, of any namespace, that its upgrade waits for.
type workloads struct {
	// jobs are the pods that match waitForCompletion, holders have NPUs, and drained are the pods that a drain removes.
	jobs, holders, drained []*corev1.Pod
	// budgets has the disruption budgets that limit each pod, by nameOf.
	budgets map[string][]*policyv1.PodDisruptionBudget
	// err says why the pods could not be listed.
	err error
}

// obstacle returns why a pod may not be evicted, or "". section names the values that would allow it.
func obstacle(pod *corev1.Pod, given evictionOptions, section string) string {
	owner := metav1.GetControllerOf(pod)
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case pod.DeletionTimestamp != nil:
		return ""
	case static:
		return "is a static pod: remove it from the node"
	case owner != nil && owner.Kind == "DaemonSet":
		return "belongs to DaemonSet " + owner.Name + ": take it off the node"
	case !given.emptyDir && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		return "has an emptyDir: set " + section + ".deleteEmptyDirData"
	case !given.force && owner == nil:
		return "has no controller: set " + section + ".force"
	}
	return ""
}

// evictionPlan is what it takes to get a set of pods off a node.
type evictionPlan struct {
	pods []*corev1.Pod
	// refusals name the pods that may not be evicted. If there is any refusal, evicting the other pods gains nothing.
	refusals []blocker
}

// planEviction returns the holders and, for a drain, the other pods too. A holder that is also drained may be evicted
// if either section of the policy allows it.
func (w workloads) planEviction(r upgradePolicy, drain bool) (c evictionPlan) {
	obstacles := map[string]string{}
	for _, pod := range w.holders {
		c.pods = append(c.pods, pod)
		obstacles[nameOf(pod)] = obstacle(pod, r.evict, "npuPodDeletion")
	}
	if !drain {
		w.drained = nil
	}
	for _, pod := range w.drained {
		why := obstacle(pod, r.drainOptions, "drain")
		if _, holder := obstacles[nameOf(pod)]; !holder {
			c.pods = append(c.pods, pod)
			obstacles[nameOf(pod)] = why
		} else if why == "" {
			obstacles[nameOf(pod)] = ""
		}
	}
	for _, pod := range c.pods {
		if why := obstacles[nameOf(pod)]; why != "" {
			c.refusals = append(c.refusals, blocker{pod, why})
		}
	}
	return c
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func namesOf(pods []*corev1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = nameOf(pod)
	}
	return joinFew(names, ", ")
}

// joinFew joins the first few items, in an order that does not change, so that a message is written once.
func joinFew(items []string, separator string) string {
	return strings.Join(prose.Few(slices.Sorted(slices.Values(items)), 8), separator)
}
