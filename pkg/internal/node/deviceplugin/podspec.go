package deviceplugin

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The kubelet does not tell a device plugin which pod a container is in, but its checkpoint has the pod of each allocation.

// checkPodSpec refuses a container that would not find its own RSD group at /dev/rsd0, or that the runtime would
// refuse. The device plugin has no hook in the container runtime, so it goes by the pod's spec.
// It returns the container's pod, or nil if that is not known.
func (p *Plugin) checkPodSpec(ctx context.Context, resource string, ids []string) (found *corev1.Pod, _ error) {
	checkpoint, _ := kubelet.ReadCheckpoint(p.SocketDir) // A kubelet that cannot keep its checkpoint admits no pod.
	for _, a := range checkpoint.PodDeviceEntries {
		if !a.IsOf(resource, ids) || rbln.IsVMResource(resource) {
			continue
		}
		hasGroup := a.GroupPath() != ""
		pod, err := p.findPod(ctx, a.PodUID)
		if err != nil && hasGroup && !p.hasStartedBefore(a) {
			return nil, fmt.Errorf("check the pod's volumes: %w", err)
		}
		// The checkpoint also has pods that have ended, and static pods, which the API server has under another UID.
		if pod == nil || podinfo.Finished(pod) {
			continue
		}
		found = cmp.Or(found, pod)
		if err := p.checkVolumes(pod, a.ContainerName); err != nil {
			return nil, err
		}
		if !hasGroup {
			continue
		}
		if err := npu.CheckGroupPath(mountPaths(pod, a.ContainerName), !ptr.Deref(pod.Spec.HostUsers, true)); err != nil {
			return nil, err
		}
		if err := p.checkPrivileged(ctx, pod, a); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// checkVolumes refuses a container with a volume in the way of the driver's files. It spares a pod that was taken over,
// which already runs with the vendor's mounts.
func (p *Plugin) checkVolumes(pod *corev1.Pod, name string) error {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
	if _, adopted := p.Preparer.Record(ledger.AdoptedPodID(string(pod.UID))); adopted || i < 0 {
		return nil
	}
	injector := p.Preparer.Injector
	return podinfo.CheckVolumes(pod, containers[i], injector.LibraryPaths(p.Preparer.Inventory.Snapshot()), injector.Root.Exists)
}

// hasStartedBefore lets a container restart while the API server is down.
func (p *Plugin) hasStartedBefore(a kubelet.Allocation) bool {
	addresses, _ := p.Adopter.Aliases().Resolve(a.IDs())
	_, own := p.Preparer.Record(ledger.PodID(addresses))
	_, adopted := p.Preparer.Record(ledger.AdoptedPodID(a.PodUID))
	return own || adopted
}

// findPod asks the API server only for a pod that the cache lacks. It returns nil if there is no such pod.
func (p *Plugin) findPod(ctx context.Context, uid string) (*corev1.Pod, error) {
	if pod := p.Pods.GetByUID(uid); pod != nil {
		return pod, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	bound, err := p.Pods.Fresh(ctx, metav1.NamespaceAll)
	for _, pod := range bound {
		if string(pod.UID) == uid {
			return pod, nil
		}
	}
	return nil, err
}

func mountPaths(pod *corev1.Pod, name string) (paths []string) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Name != name {
			continue
		}
		for _, mount := range container.VolumeMounts {
			paths = append(paths, path.Join("/", mount.MountPath))
		}
	}
	return paths
}

// PodDevices returns the devices that the kubelet has given a pod from a device plugin. known is false if the
// pod has a device ID that this plugin cannot resolve.
func (p *Plugin) PodDevices(uid string) (devices npu.Set, known bool) {
	if adopted, found := p.Preparer.Record(ledger.AdoptedPodID(uid)); found {
		return adopted.ExclusiveDevices(), true
	}
	checkpoint, _ := kubelet.ReadCheckpoint(p.SocketDir) // Without a checkpoint, no pod has any devices.
	for _, a := range checkpoint.PodDeviceEntries {
		if a.PodUID != uid {
			continue
		}
		addresses, unknown := p.Adopter.Aliases().Resolve(a.IDs())
		if len(unknown) > 0 {
			return nil, false
		}
		devices = devices.Union(addresses)
	}
	return devices, true
}
