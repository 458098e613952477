package preempt

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// Condition is the type of the pod condition that tells how a preemption for the pod stands. A pod's owner cannot write
// its status, so the condition also records that the pod has had its one round of evictions.
const Condition corev1.PodConditionType = rbln.Prefix + "NPUPreemption"

// The reasons of the Condition.
const (
	// Blocked says why no pod can be evicted at present. The controller keeps trying.
	Blocked = "Blocked"
	// Reserved says that a node is kept for the pod while other pods, which were already terminating, leave.
	Reserved = "Reserved"
	// Evicting says that a node is kept for the pod, and that its victims have been or are being evicted.
	Evicting = "Evicting"
	// Succeeded says that the pod has got a node.
	Succeeded = "Succeeded"
	// GaveUp says that pods were evicted and the pod still got no node. Nobody else is evicted for it.
	GaveUp = "GaveUp"
)

// ConditionOf returns a pod's Condition, which is empty if the pod has none.
func ConditionOf(pod *corev1.Pod) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == Condition {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// HasEvicted reports whether pods have been evicted for this pod.
func HasEvicted(pod *corev1.Pod) bool {
	reason := ConditionOf(pod).Reason
	return reason == Evicting || reason == GaveUp
}

// KueuePrefix begins the labels, annotations and scheduling gates that Kueue puts on the pods that it manages.
const KueuePrefix = "kueue.x-k8s.io/"

// isKueues reports whether Kueue manages a pod. Kueue preempts whole workloads by its own rules.
func isKueues(pod *corev1.Pod) bool { return kueuesKey(pod) != "" }

// kueuesKey returns the key of one of Kueue's labels or annotations on the pod, if it has any.
func kueuesKey(pod *corev1.Pod) string {
	for _, keys := range []map[string]string{pod.Labels, pod.Annotations} {
		for key := range keys {
			if strings.HasPrefix(key, KueuePrefix) {
				return key
			}
		}
	}
	return ""
}

const kubeVirtLabel = "kubevirt.io"

// ProtectingKeys returns the labels and annotations of a pod that a cache must keep for [IsProtected].
func ProtectingKeys(pod *corev1.Pod) []string { return []string{kubeVirtLabel, kueuesKey(pod)} }

// IsProtected reports whether a pod is never evicted for another, whatever its priority.
func IsProtected(pod *corev1.Pod) bool {
	isVirtualMachine := pod.Labels[kubeVirtLabel] == "virt-launcher"
	return isVirtualMachine || isKueues(pod)
}

// WhyNoPreemption says why no pod is evicted for this one. It is empty for a pod that may preempt.
func WhyNoPreemption(pod *corev1.Pod) string {
	switch {
	case pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == corev1.PreemptNever:
		return "its preemptionPolicy is Never"
	case isKueues(pod):
		return "Kueue manages it, and decides what it may preempt"
	case pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != corev1.DefaultSchedulerName:
		return "it has a scheduler of its own"
	case pod.Spec.SchedulingGroup != nil:
		return "it is scheduled together with a group of pods"
	case HasEvicted(pod):
		return "pods have been evicted for it once already"
	}
	return ""
}
