package deviceplugin

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/podinfo"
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
