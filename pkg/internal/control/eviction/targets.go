package eviction

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/holders"
)

// handOverWindow is ample for the kubelet to learn of a fault. A pod created later cannot have got
// the device from the device plugin: it only has the name of one that did, as in a StatefulSet.
const handOverWindow = 10 * time.Second

// overdue maps the devices that have been dead for too long to the start of their fault.
type overdue map[string]time.Time

// overdueAt also returns how long it is until the next device falls due, or 0 if none will.
func overdueAt(now time.Time, devices []v1alpha1.Device, after time.Duration) (dead overdue, next time.Duration) {
	dead = overdue{}
	for _, device := range devices {
		if device.DeadSince == nil {
			continue
		}
		if left := device.DeadSince.Add(after).Sub(now); left <= 0 {
			dead[device.Name] = device.DeadSince.Time
		} else if next == 0 || left < next {
			next = left
		}
	}
	return dead, next
}

func (o overdue) has(device string) bool {
	_, found := o[device]
	return found
}

// held says whether the agent reports a claim or a pod on one of the devices.
func (o overdue) held(reported []v1alpha1.Holder) bool {
	return slices.ContainsFunc(reported, func(holder v1alpha1.Holder) bool {
		return (holder.Kind == v1alpha1.HolderClaim || isPod(holder)) && slices.ContainsFunc(holder.Devices, o.has)
	})
}

// isPod says whether a holder names a pod, which for a VM is its launcher.
func isPod(holder v1alpha1.Holder) bool {
	return holder.Kind == v1alpha1.HolderPod || holder.Kind == v1alpha1.HolderVM
}

// reasonToEvict returns the overdue device for which a holder must go, or nothing. The agent's
// report counts only for which devices a pod got from the device plugin, as no API object tells that.
func (o overdue) reasonToEvict(holder holders.Holder, reported []v1alpha1.Holder) (device string) {
	pod := holder.Pod
	// Evicting a static pod's mirror would stop nothing.
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static || pod.DeletionTimestamp != nil {
		return ""
	}
	for _, hold := range holder.Holds {
		if i := slices.IndexFunc(hold.Devices, o.has); i >= 0 {
			return hold.Devices[i]
		}
		if !hold.ByPlugin {
			continue
		}
		for _, named := range reported {
			if !isPod(named) || named.Namespace != pod.Namespace || named.Name != pod.Name {
				continue
			}
			for _, device := range named.Devices {
				if o.has(device) && pod.CreationTimestamp.Time.Before(o[device].Add(handOverWindow)) {
					return device
				}
			}
		}
	}
	return ""
}
