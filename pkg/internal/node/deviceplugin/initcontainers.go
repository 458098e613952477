package deviceplugin

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// withoutInitContainers drops the records that an init container may still need. PodResources does not list
// init containers, so its silence about such a record means nothing.
func (p *Plugin) withoutInitContainers(records []ledger.Record, bound []*corev1.Pod) []ledger.Record {
	bound = slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool { return !hasNPUInitContainer(pod) })
	if len(bound) == 0 {
		return records
	}
	checkpoint, err := kubelet.ReadCheckpoint(p.SocketDir)
	// The kubelet writes its checkpoint when a plugin registers. Without that file, only a record's size tells whose it may be.
	unknown := err != nil || len(checkpoint.RegisteredDevices) == 0
	return slices.DeleteFunc(slices.Clone(records), func(record ledger.Record) bool {
		return slices.ContainsFunc(bound, func(pod *corev1.Pod) bool {
			// A pod's status comes late, and may not say that an init container runs again in a new sandbox.
			// Until the container shows among the host's processes, only its recent start protects it.
			mayRun := pod.Spec.InitContainers
			if !p.Preparer.IsRecent(record.ID) {
				mayRun = currentInitContainers(pod)
			}
			fits := slices.ContainsFunc(mayRun, func(c corev1.Container) bool { return isSizeOf(c, record) })
			return fits && (unknown || p.isAllocatedTo(checkpoint, record, pod))
		})
	})
}

func hasNPUInitContainer(pod *corev1.Pod) bool {
	initOnly := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: pod.Spec.InitContainers}, Status: pod.Status}
	return !podinfo.Finished(pod) && len(podinfo.PluginResources(initOnly, rbln.IsResource)) > 0
}

// currentInitContainers returns the init container whose turn it is, and the sidecars before it. A pod can wait
// for ever in one of them, so the init containers that have ended or are still to come must keep nothing.
func currentInitContainers(pod *corev1.Pod) (current []corev1.Container) {
	if podinfo.Has(pod, corev1.PodInitialized) {
		return nil
	}
	for _, container := range pod.Spec.InitContainers {
		succeeded := slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.Name == container.Name && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		})
		if ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			current = append(current, container)
		} else if !succeeded {
			return append(current, container)
		}
	}
	return current
}

// isSizeOf reports whether the container asks for as many NPUs as the record has.
func isSizeOf(container corev1.Container, record ledger.Record) bool {
	for name, limit := range container.Resources.Limits {
		if rbln.IsResource(string(name)) && limit.Value() == int64(len(record.Devices)) {
			return true
		}
	}
	return false
}

// isAllocatedTo reports whether the kubelet has given one of the pod's containers exactly the record's devices.
// A record that only overlaps them is left from an earlier pod.
func (p *Plugin) isAllocatedTo(checkpoint kubelet.Checkpoint, record ledger.Record, pod *corev1.Pod) bool {
	// The kubelet knows a static pod by the UID in this annotation.
	uid := cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
	return slices.ContainsFunc(checkpoint.PodDeviceEntries, func(a kubelet.Allocation) bool {
		devices, _ := p.Adopter.Aliases().Resolve(a.IDs())
		return a.PodUID == uid && devices.Equal(record.ExclusiveDevices())
	})
}
