package deviceplugin

import (
	"cmp"
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// A pod's limits do not show that it has NPUs. Any tenant can bind a pod with spec.nodeName, and the kubelet
// ignores a limit on a resource that its Node lacks. So this file goes by what the kubelet has allocated.

// WithDevices returns the pods that have NPUs from a device plugin, or that the scheduler has placed here and
// the kubelet has yet to admit. Every pod that it is given must ask for NPUs in its limits.
func (p *Plugin) WithDevices(ctx context.Context, asking []*corev1.Pod) []*corev1.Pod {
	if len(asking) == 0 {
		return nil
	}
	checkpoint, err := kubelet.ReadCheckpoint(p.SocketDir)
	if err != nil {
		return asking
	}
	listContainers := sync.OnceValues(func() ([]kubelet.Container, error) { return p.Kubelet.List(ctx) })
	return slices.DeleteFunc(slices.Clone(asking), func(pod *corev1.Pod) bool {
		// A pod that names its node gets PodScheduled only from the kubelet, together with its start time.
		awaitsAdmission := podinfo.Has(pod, corev1.PodScheduled) && pod.Status.StartTime == nil
		allocated := slices.ContainsFunc(checkpoint.PodDeviceEntries, func(a kubelet.Allocation) bool { return a.PodUID == string(pod.UID) })
		if awaitsAdmission || allocated {
			return false
		}
		// The checkpoint has a static pod under another UID.
		containers, err := listContainers()
		return err == nil && !slices.ContainsFunc(containers, func(c kubelet.Container) bool {
			return c.Namespace == pod.Namespace && c.Pod == pod.Name && len(c.NPUs("")) > 0
		})
	})
}

// withoutInitContainers drops the records that an init container may still need. PodResources does not list
// init containers, so its silence about such a record means nothing.
func (p *Plugin) withoutInitContainers(records []ledger.Record, bound []*corev1.Pod) []ledger.Record {
	bound = slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool { return !hasNPUInitContainer(pod) })
	if len(bound) == 0 {
		return records
	}
	checkpoint, err := kubelet.ReadCheckpoint(p.SocketDir)
	// The kubelet writes its checkpoint when a plugin registers. Without that file, any record may be any pod's.
	unknown := err != nil || len(checkpoint.RegisteredDevices) == 0
	return slices.DeleteFunc(slices.Clone(records), func(record ledger.Record) bool {
		return slices.ContainsFunc(bound, func(pod *corev1.Pod) bool {
			// An init container runs again when its pod's sandbox is made anew, and the pod's status may not
			// say so. Until the container shows among the host's processes, only its recent start protects it.
			mayRun := !podinfo.Has(pod, corev1.PodInitialized) || p.Preparer.IsRecent(record.ID)
			return mayRun && (unknown || p.isAllocatedTo(checkpoint, record, pod))
		})
	})
}

func hasNPUInitContainer(pod *corev1.Pod) bool {
	initOnly := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: pod.Spec.InitContainers}, Status: pod.Status}
	return !podinfo.Finished(pod) && len(podinfo.PluginResources(initOnly, rbln.IsResource)) > 0
}

// isAllocatedTo reports whether the kubelet has given the pod any of the record's devices.
func (p *Plugin) isAllocatedTo(checkpoint kubelet.Checkpoint, record ledger.Record, pod *corev1.Pod) bool {
	// The kubelet knows a static pod by the UID in this annotation.
	uid := cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
	return slices.ContainsFunc(checkpoint.PodDeviceEntries, func(a kubelet.Allocation) bool {
		devices, _ := p.Adopter.Aliases().Resolve(a.IDs())
		return a.PodUID == uid && devices.Overlaps(record.ExclusiveDevices())
	})
}
