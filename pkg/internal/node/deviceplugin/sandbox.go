package deviceplugin

import (
	"cmp"
	"fmt"
	"strings"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// The sandbox device plugin is this plugin on a node whose NPUs are for virtual machines.

var toVariable = strings.NewReplacer("/", "_", ".", "_")

// allocateVM answers with what KubeVirt's launcher needs.
func (s *socket) allocateVM(record ledger.Record, snapshot inventory.Snapshot) (*api.ContainerAllocateResponse, error) {
	if record.Passthrough != snapshot.Passthrough {
		return nil, fmt.Errorf("the node has changed its workload, and no longer offers %s", s.resource)
	}
	p := s.plugin
	p.mu.Lock()
	defer p.mu.Unlock()
	answer := &api.ContainerAllocateResponse{Devices: []*api.DeviceSpec{deviceSpec(vfio.ControlNode, vfio.ControlNode)}}
	var addresses []string
	// The addresses ascend. A guest's driver fails on a card whose chips come in another order.
	for _, address := range record.ExclusiveDevices() {
		device, _ := snapshot.Device(address)
		if device.Node.Path == "" {
			return nil, fmt.Errorf("%s has just become unusable: %s", address.Name(), device.Problem)
		}
		p.answered[address] = device.IOMMUGroup
		addresses = append(addresses, string(address))
		link := p.Preparer.Injector.Links.IOMMUGroup(record.ID, device)
		answer.Devices = append(answer.Devices, deviceSpec(link, device.Node.Path))
	}
	variable := "PCI_RESOURCE_" + toVariable.Replace(strings.ToUpper(s.resource))
	answer.Envs = map[string]string{variable: strings.Join(addresses, ",")}
	return answer, nil
}

// recallGroups fills in the IOMMU groups that the kubelet was told of. They come from this agent's answer if it gave
// one, and otherwise from the container's last start. The prepare fails if a device's group has changed since.
func (p *Plugin) recallGroups(record ledger.Record) {
	recorded := map[npu.Address]string{}
	stored, _ := p.Preparer.Record(record.ID)
	for _, allocated := range stored.Devices {
		recorded[allocated.Address] = allocated.IOMMUGroup
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, allocated := range record.Devices {
		record.Devices[i].IOMMUGroup = cmp.Or(p.answered[allocated.Address], recorded[allocated.Address])
	}
}
