package deviceplugin

import (
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// Bookings returns the pod for which the kubelet keeps each device. It keeps a pod's devices from admission to the pod's
// end, and the scheduler counts them for as long. The ledger has only those that a started container still needs, so it
// lacks the surplus of an init container that asked for more than its successors.
func (p *Plugin) Bookings() map[npu.Address]types.NamespacedName {
	checkpoint, _ := kubelet.ReadCheckpoint(p.SocketDir) // Without a checkpoint, no pod has any devices.
	bookings := map[npu.Address]types.NamespacedName{}
	for _, allocation := range checkpoint.PodDeviceEntries {
		pod := p.Pods.GetByUID(allocation.PodUID)
		if pod == nil || podinfo.Finished(pod) {
			continue
		}
		addresses, _ := p.Adopter.Aliases().Resolve(allocation.IDs()) // An unknown ID is no device of this node.
		for _, address := range addresses {
			bookings[address] = types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		}
	}
	return bookings
}
