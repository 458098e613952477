package eviction

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
)

// allocationWindow is ample time for the kubelet and the scheduler to learn of a fault. A pod created later cannot have
// got the device from the device plugin. Such a pod only has the name of an earlier holder, as in a StatefulSet.
const allocationWindow = 10 * time.Second

// vendorName matches a device's name in a claim that was allocated before the takeover from the vendor.
var vendorName = regexp.MustCompile(`^rbln\d+$`)

// overdue maps the devices that have been dead for too long to the start of their fault.
type overdue map[string]time.Time

// overdueAt returns the devices that have been dead for at least `after`. It also returns how long it is until the next
// device is overdue, or 0 if no other device is dead.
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

// firstOf returns the first of the devices that is overdue, or nothing.
func (o overdue) firstOf(devices []string) string {
	for _, device := range devices {
		if _, found := o[device]; found {
			return device
		}
	}
	return ""
}

// faults are a node's overdue devices, with the holders that its agent reports.
type faults struct {
	node     string
	dead     overdue
	after    time.Duration
	reported []v1alpha1.Holder
}

// target is a pod that has an overdue device.
type target struct {
	pod    *corev1.Pod
	device string
	// namedClaims maps each claim that the pod names in its spec, and that has an overdue device, to that device.
	namedClaims map[string]string
	// late says that the pod may be an evicted pod's replacement, and was given a device that was already dead.
	late bool
	// skipReason says why the pod is not evicted, and what its owner can do. It is empty for a pod that is to be
	// evicted.
	skipReason string
	// stuckEvent is the reason of the Event that the pod got if this round did not evict it.
	stuckEvent string
}

func (f faults) describe(device string) string {
	since := f.dead[device].UTC().Format(time.RFC3339)
	return fmt.Sprintf("NPU %s of node %s has been dead since %s", device, f.node, since)
}

// targets returns the holders that have an overdue device and are not terminating.
func (f faults) targets(found []kube.Holder) []*target {
	var targets []*target
	for _, holder := range found {
		t := &target{pod: holder.Pod, namedClaims: map[string]string{}, late: true}
		for _, hold := range holder.Holds {
			device, prepared := f.deviceOf(holder.Pod, hold)
			if device == "" {
				continue
			}
			t.device = device
			// The agent prepares no dead device, so a prepared holder got the device while it was alive.
			if prepared || f.predatesEvictions(holder.Pod, device) {
				t.late = false
			}
			if !hold.ByPlugin && namesClaim(holder.Pod, hold.Name) {
				t.namedClaims[hold.Name] = device
			}
		}
		if t.device != "" && holder.Pod.DeletionTimestamp == nil {
			targets = append(targets, t)
		}
	}
	return targets
}

// deviceOf returns a hold's overdue device, or nothing, and whether the agent has prepared the device for it.
// The agent's report decides only where no API object tells which devices a pod has.
func (f faults) deviceOf(pod *corev1.Pod, hold kube.Hold) (device string, prepared bool) {
	if hold.ByPlugin {
		device = f.reportedDevice(pod.Namespace, pod.Name, v1alpha1.HolderPod, v1alpha1.HolderVM)
		if device != "" && pod.CreationTimestamp.Time.Before(f.dead[device].Add(allocationWindow)) {
			return device, true
		}
		return f.refusedDevice(pod), false
	}
	reported := f.reportedDevice(pod.Namespace, hold.Name, v1alpha1.HolderClaim)
	if slices.ContainsFunc(hold.Devices, vendorName.MatchString) {
		return reported, reported != ""
	}
	return f.dead.firstOf(hold.Devices), reported != ""
}

// reportedDevice returns an overdue device that the agent lists for a holder of one of these kinds, or nothing.
func (f faults) reportedDevice(namespace, name string, kinds ...v1alpha1.HolderKind) string {
	var devices []string
	for _, holder := range f.reported {
		if holder.Namespace == namespace && holder.Name == name && slices.Contains(kinds, holder.Kind) {
			devices = append(devices, holder.Devices...)
		}
	}
	return f.dead.firstOf(devices)
}

// refusedDevice returns the overdue device for which the device plugin refuses to start a container, or nothing.
// The agent has no record of a container that never started, but the kubelet copies the refusal, which
// names the device, into the pod's status.
func (f faults) refusedDevice(pod *corev1.Pod) string {
	isSeparator := func(r rune) bool { return strings.ContainsRune(` :,;()[]"`, r) }
	var words []string
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := container.State.Waiting
		if waiting != nil && waiting.Reason == "CreateContainerConfigError" {
			words = append(words, strings.FieldsFunc(waiting.Message, isSeparator)...)
		}
	}
	return f.dead.firstOf(words)
}

// predatesEvictions says that a pod is too old to be the replacement of a pod that was evicted from the device.
func (f faults) predatesEvictions(pod *corev1.Pod, device string) bool {
	return pod.CreationTimestamp.Time.Before(f.dead[device].Add(max(f.after, allocationWindow)))
}

// mayGainTargets says whether a later round could find a target that this round has not. That can happen while the
// agent reports a claim or a pod on an overdue device, or while an older device-plugin pod has yet to start.
func (f faults) mayGainTargets(found []kube.Holder) bool {
	evictable := []v1alpha1.HolderKind{v1alpha1.HolderClaim, v1alpha1.HolderPod, v1alpha1.HolderVM}
	for _, holder := range f.reported {
		if slices.Contains(evictable, holder.Kind) && f.dead.firstOf(holder.Devices) != "" {
			return true
		}
	}
	for _, holder := range found {
		byPlugin := slices.ContainsFunc(holder.Holds, func(hold kube.Hold) bool { return hold.ByPlugin })
		for device := range f.dead {
			if byPlugin && holder.Pod.Status.Phase == corev1.PodPending && f.predatesEvictions(holder.Pod, device) {
				return true
			}
		}
	}
	return false
}

func namesClaim(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool {
		return claim.ResourceClaimName != nil && *claim.ResourceClaimName == name
	})
}
