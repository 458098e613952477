package deviceplugin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/node/kubelet"
)

// checkPrivileged refuses a container that CRI-O is about to refuse with a message that names neither the device nor a fix.
// CRI-O gives a privileged container the host's device nodes, and does not let a device plugin put another in the place of one.
// Allocate cannot answer differently for such a container, since the kubelet does not say whom it asks for.
func (p *Plugin) checkPrivileged(ctx context.Context, pod *corev1.Pod, a kubelet.Allocation) error {
	isPrivileged := func(c corev1.Container) bool {
		return c.Name == a.ContainerName && c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	}
	if !slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), isPrivileged) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	if !strings.HasPrefix(p.RuntimeVersion(ctx), "cri-o://") {
		return nil
	}
	for _, node := range a.DeviceNodes() {
		if node.HostPath != node.ContainerPath && p.Preparer.Injector.Root.Exists(node.ContainerPath) {
			return fmt.Errorf("CRI-O does not let a device plugin give %s to the privileged container %s, because the host has that path too: "+
				"remove privileged: true, which NPUs do not need, or run the pod on a node that uses DRA", node.ContainerPath, a.ContainerName)
		}
	}
	return nil
}
