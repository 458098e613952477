package eviction

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/control/kube"
)

const forceHint = "An administrator can have such pods evicted with health.eviction.force"

// decide sets the skipReason of each target that must not be evicted. jobs has the Jobs that own targets and still
// exist.
func decide(targets []*target, jobs map[types.UID]*batchv1.Job, force bool) {
	for _, t := range targets {
		_, static := t.pod.Annotations[corev1.MirrorPodAnnotationKey]
		// The pods of a named claim share one allocation, so the allocation is late only if all of its pods are late.
		late := t.late && !slices.ContainsFunc(targets, func(other *target) bool {
			return !other.late && sharedClaim(t, other) != ""
		})
		switch {
		case static:
			t.skipReason = "it is a static pod, which an eviction would not stop. Remove its manifest from the node"
		case late:
			t.skipReason = "it was given the NPU after that had died, and its replacement could be too. " +
				"Check that its claim does not tolerate the NPU's taint and that the node is Ready, and delete the pod"
		case !force:
			t.skipReason = whyNotReplaced(t.pod, jobs, countSiblings(t, targets))
		}
	}

	// A claim is deallocated only when its last pod has gone, so evicting some of its pods would help no pod.
	staying := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.skipReason == "" })
	for _, t := range targets {
		for _, other := range staying {
			claim := sharedClaim(t, other)
			if t.skipReason == "" && claim != "" {
				t.skipReason = fmt.Sprintf("pod %s stays, and keeps their claim %s on the NPU. Delete that pod",
					other.pod.Name, claim)
			}
		}
	}
}

// sharedClaim returns a named claim through which both targets have an overdue device, or nothing.
func sharedClaim(a, b *target) string {
	for claim := range a.namedClaims {
		if a.pod.Namespace == b.pod.Namespace && b.namedClaims[claim] != "" {
			return claim
		}
	}
	return ""
}

// countSiblings counts the targets that have the same controller as t, including t itself.
func countSiblings(t *target, targets []*target) (count int32) {
	owner := metav1.GetControllerOf(t.pod)
	for _, other := range targets {
		otherOwner := metav1.GetControllerOf(other.pod)
		if owner != nil && otherOwner != nil && other.pod.Namespace == t.pod.Namespace && otherOwner.UID == owner.UID {
			count++
		}
	}
	return count
}

// whyNotReplaced says why no new pod would follow an eviction. It returns nothing if the pod would be replaced.
// siblings counts the pods of the same controller that would be evicted together.
func whyNotReplaced(pod *corev1.Pod, jobs map[types.UID]*batchv1.Job, siblings int32) string {
	owner := metav1.GetControllerOf(pod)
	switch {
	case owner == nil, kube.IsJob(owner) && jobs[owner.UID] == nil:
		return "no controller would replace it. Delete it and create it again. " + forceHint
	case kube.IsJob(owner):
		if kube.JobRetries(jobs[owner.UID], pod, siblings) {
			return ""
		}
		return "its Job would fail, by its backoffLimit or its podFailurePolicy. Start the Job again, " +
			"with a podFailurePolicy that ignores the condition DisruptionTarget. " + forceHint
	case owner.Kind == "VirtualMachineInstance":
		return "an eviction would shut down its virtual machine, which cannot migrate with an NPU. " +
			"Restart the virtual machine. " + forceHint
	case pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
		// This covers ReplicaSets, StatefulSets and DaemonSets, which allow no other restart policy.
		// Any other controller of a pod that is meant to run for ever is taken to keep it running too.
		return ""
	default:
		return "it runs to completion, and its controller may take an eviction for a failure. " +
			"Start the work again. " + forceHint
	}
}
