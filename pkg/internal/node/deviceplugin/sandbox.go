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
	answer := &api.ContainerAllocateResponse{Devices: []*api.DeviceSpec{{HostPath: vfio.ControlNode, ContainerPath: vfio.ControlNode, Permissions: "rw"}}}
	var addresses []string
	for _, address := range record.Held() { // ascending: a guest's driver fails on a card whose chips come in another order
		device, _ := snapshot.Device(address)
		if device.Node.Path == "" {
			return nil, fmt.Errorf("%s has just become unusable: %s", address.Name(), device.Problem)
		}
		p.answered[address], addresses = device.IOMMUGroup, append(addresses, string(address))
		answer.Devices = append(answer.Devices, &api.DeviceSpec{
			HostPath: p.Custody.Links.IOMMUGroup(record.ID, device), ContainerPath: device.Node.Path, Permissions: "rw",
		})
	}
	answer.Envs = map[string]string{"PCI_RESOURCE_" + toVariable.Replace(strings.ToUpper(s.resource)): strings.Join(addresses, ",")}
	return answer, nil
}

// recallGroups fills in the IOMMU groups of the answer that the kubelet has: this agent's if it gave
// one, and otherwise those of the container's last start. Custody refuses them if they have changed.
func (p *Plugin) recallGroups(record ledger.Record) {
	recorded := map[npu.Address]string{}
	stored, _ := p.Custody.Record(record.ID)
	for _, grant := range stored.Grants {
		recorded[grant.Address] = grant.IOMMUGroup
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, grant := range record.Grants {
		record.Grants[i].IOMMUGroup = cmp.Or(p.answered[grant.Address], recorded[grant.Address])
	}
}
