package takeover

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

const vendorSockets = "rbln-device-plugin-*.sock"

// findVendorPlugin says why a plugin of the vendor's may be running. The sockets reveal a plugin that was installed
// without the operator, and the pods reveal a plugin that is between two starts.
func (t *Takeover) findVendorPlugin(ctx context.Context) error {
	if err := vendorPod(t.Pods.List()); err != nil {
		return err
	}
	sockets, _ := filepath.Glob(filepath.Join(t.DevicePluginsDir, vendorSockets)) // The pattern is valid.
	shared := t.DRA.Sockets()
	if !t.ServesDRA() {
		sockets = append(sockets, shared...)
	}
	for _, socket := range sockets {
		if conn, err := (&net.Dialer{Timeout: t.Timeouts.VendorSocket}).DialContext(ctx, "unix", socket); err == nil {
			conn.Close()
			if !slices.Contains(shared, socket) || !t.ServesDRA() { // Our own plugin may have started meanwhile.
				return fmt.Errorf("%s answers; remove the plugin that serves it", socket)
			}
		}
	}
	if t.isNew && !t.Pods.Synced() && len(t.Inventory.Snapshot().Devices) > 0 {
		return nodestate.ErrVendorUnchecked
	}
	return nil
}

// HasVendorPod reports whether the node has a pod of one of the vendor's plugins.
func (t *Takeover) HasVendorPod() bool { return vendorPod(t.Pods.List()) != nil }

// vendorPod returns an error that names the pods of the vendor's plugins, or nil if there are none.
func vendorPod(bound []*corev1.Pod) error {
	var names []string
	for _, pod := range bound {
		if isVendorsPlugin(pod) && !podinfo.Finished(pod) {
			names = append(names, "pod "+pod.Namespace+"/"+pod.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%w to go, as it does once its DaemonSet is deleted or the node's deploy labels turn it off", nodestate.WaitingFor(names))
}

// isVendorsPlugin goes by the DaemonSet's name. If the vendor's nameOverride has changed how that begins,
// the plugin's deploy label in the selector tells it from another maker's.
func isVendorsPlugin(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "DaemonSet" || !hasHostAccess(pod) {
		return false
	}
	return slices.ContainsFunc(rbln.VendorPlugins, func(name string) bool {
		component := strings.TrimPrefix(name, "rbln-")
		renamed := strings.HasSuffix(owner.Name, "-"+component) && pod.Spec.NodeSelector[rbln.DeployPrefix+component] == "true"
		return owner.Name == name || renamed
	})
}

// isVendorsDriver finds a driver pod from the vendor's template, which reloads the module as it starts.
func isVendorsDriver(pod *corev1.Pod) bool {
	has := func(containers []corev1.Container, name string) bool {
		return slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == name })
	}
	fromTheirTemplate := has(pod.Spec.Containers, "rbln-driver-container") && !has(pod.Spec.InitContainers, "driver-init")
	return fromTheirTemplate && hasHostAccess(pod) && !podinfo.Finished(pod)
}

// hasHostAccess reports whether a pod has a hostPath volume or a privileged container. No plugin or driver
// works without either, and the Pod Security level baseline refuses both. Any tenant can copy a name or a label.
func hasHostAccess(pod *corev1.Pod) bool {
	isHostPath := func(volume corev1.Volume) bool { return volume.HostPath != nil }
	isPrivileged := func(container corev1.Container) bool {
		return container.SecurityContext != nil && ptr.Deref(container.SecurityContext.Privileged, false)
	}
	return slices.ContainsFunc(pod.Spec.Volumes, isHostPath) ||
		slices.ContainsFunc(pod.Spec.InitContainers, isPrivileged) ||
		slices.ContainsFunc(pod.Spec.Containers, isPrivileged)
}

// VendorPods returns the pods that have NPUs from the vendor's plugins, by the rblnN names
// that those use. Such a pod needs its group even while its container waits to be restarted.
func (t *Takeover) VendorPods() map[string]string {
	// A kubelet that does not answer starts no container, so the host's processes are then the whole truth.
	containers, _ := kubelet.PodResources(t.PodResourcesDir).List(context.Background())
	users := map[string]string{}
	for _, container := range containers {
		for _, name := range container.NPUs(t.DriverName) {
			users[name] = "pod " + container.Namespace + "/" + container.Pod
		}
	}
	// The ledger protects the adopted pods, whose device names may since have moved to other chips.
	for _, record := range t.Preparer.Records() {
		for _, allocated := range record.Devices {
			delete(users, allocated.VendorName)
		}
	}
	for alias := range t.Aliases() {
		delete(users, alias)
	}
	return users
}
