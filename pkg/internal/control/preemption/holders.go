package preemption

import (
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/preempt"
)

// exclusiveDevices yields the devices that a claim keeps from others.
func exclusiveDevices(claim *resourcev1.ResourceClaim) iter.Seq[*resourcev1.DeviceRequestAllocationResult] {
	return func(yield func(*resourcev1.DeviceRequestAllocationResult) bool) {
		if claim.Status.Allocation == nil {
			return
		}
		for i := range claim.Status.Allocation.Devices.Results {
			result := &claim.Status.Allocation.Devices.Results[i]
			isShared := ptr.Deref(result.AdminAccess, false) || result.ShareID != nil
			if !isShared && !yield(result) {
				return
			}
		}
	}
}

// describeHolders says who has each of a node's chips. It also returns the pods, in the order of the description.
func describeHolders(
	driver string, chips []string, claims []*resourcev1.ResourceClaim, findPod func(types.UID) *corev1.Pod, now time.Time,
) (preempt.Node, []*corev1.Pod) {
	node := preempt.Node{
		Chips:  slices.Repeat([]preempt.Chip{{Claim: preempt.NoClaim}}, len(chips)),
		Claims: make([]preempt.Claim, len(claims)), Pods: make([]preempt.Pod, 0, len(claims)),
	}
	pods := make([]*corev1.Pod, 0, len(claims))
	for i, claim := range claims {
		// Kubernetes deallocates a claim when its last pod has gone, and never if it has no pod or another kind of user.
		staysAllocated := len(claim.Status.ReservedFor) == 0 || slices.ContainsFunc(claim.Status.ReservedFor, isNotPod)
		held := 0
		for result := range exclusiveDevices(claim) {
			if chip := slices.Index(chips, result.Device); chip >= 0 && result.Driver == driver {
				node.Chips[chip] = preempt.Chip{Claim: i, Unusable: staysAllocated}
				held++
			}
		}
		for _, consumer := range claim.Status.ReservedFor {
			pod := findPod(consumer.UID)
			if pod == nil {
				continue
			}
			index := slices.Index(pods, pod)
			if index < 0 {
				index = len(pods)
				pods, node.Pods = append(pods, pod), append(node.Pods, describePod(pod, now))
			}
			node.Pods[index].Chips += held
			node.Claims[i].Pods = append(node.Claims[i].Pods, index)
		}
	}
	return node, pods
}

func isNotPod(consumer resourcev1.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup != "" || consumer.Resource != "pods"
}

func describePod(pod *corev1.Pod, now time.Time) preempt.Pod {
	described := preempt.Pod{Priority: schedulinghelper.PodPriority(pod), Leaving: pod.DeletionTimestamp != nil}
	if described.Leaving {
		described.Protected = isStuck(pod, now)
	} else {
		// A pod that the scheduler is still binding can be evicted a moment later.
		described.Protected = preempt.IsProtected(pod) || pod.Spec.NodeName == ""
	}
	return described
}

// underReservation returns the holders as a pod of this priority finds them on a reserved node. The reservation's victims
// are as good as gone, and the chips of the winners that it does not outrank are out of reach.
func underReservation(
	holders preempt.Node, chips []string, pods []*corev1.Pod, reservation preempt.Reservation, priority int32,
) preempt.Node {
	holders.Chips, holders.Pods = slices.Clone(holders.Chips), slices.Clone(holders.Pods)
	for _, winner := range reservation.Ahead(priority) {
		for i, name := range chips {
			if slices.Contains(winner.Chips, name) {
				holders.Chips[i].Unusable = true
			}
		}
	}
	for i, pod := range pods {
		if reservation.Evicts(pod.UID) {
			holders.Pods[i].Leaving = true
		}
	}
	return holders
}
