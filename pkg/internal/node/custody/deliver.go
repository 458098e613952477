package custody

import (
	"cmp"
	"errors"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// deliver points the runtime at the devices' and groups' present nodes.
func (c *Custody) deliver(record ledger.Record, snapshot inventory.Snapshot, groupNodes []npu.Node) (changed bool, err error) {
	if err := fits(record, snapshot.Passthrough); err != nil {
		return false, err
	}
	if record.Passthrough {
		return c.deliverToVM(record, snapshot)
	}
	mounts, err := c.Libraries(snapshot)
	if err != nil {
		return false, err
	}
	c.notePlacement(record, groupNodes, snapshot)
	if record.Adopted() {
		if changed, err = c.deliverInherited(record, snapshot, groupNodes, mounts); err != nil || record.Kind == v1alpha1.HolderPod {
			return changed, err
		}
	}
	if record.Kind == v1alpha1.HolderPod {
		held := record.Held()
		devices := slices.DeleteFunc(slices.Clone(snapshot.Devices), func(d npu.Device) bool { return !held.Has(d.Address) })
		return c.Links.Write(record.ID, devices, cmp.Or(groupNodes...), mounts)
	}
	var devices []cdi.Device
	for _, grant := range record.Grants {
		device := c.cdiDevice(record, grant, snapshot, groupNodes)
		for device.Reboots = range record.Reboots + 1 {
			if !slices.Contains(devices, device) {
				devices = append(devices, device)
			}
		}
	}
	rewritten, err := c.specs.Write(record.ID, devices, mounts)
	return changed || rewritten, err
}

func (c *Custody) cdiDevice(record ledger.Record, grant ledger.Grant, snapshot inventory.Snapshot, groupNodes []npu.Node) cdi.Device {
	found, _ := snapshot.Device(grant.Address)
	device := cdi.Device{Address: grant.Address, Admin: grant.Admin, Node: found.Node}
	if grant.VendorGroup == ledger.DefaultGroup && len(record.Groups) == 0 {
		device.Group, _ = c.Root.Node(host.GroupNode) // without it, as without a group, the runtime finds no NPU
	}
	for i, group := range record.Groups {
		if group.Has(grant.Address) && !grant.Admin {
			device.Group = groupNodes[i]
		}
	}
	return device
}

// retract undoes deliver, so that no more containers start for the holder.
func (c *Custody) retract(id string) error {
	return errors.Join(c.specs.Remove(id), c.Links.Remove(id), c.Metadata.Remove(id))
}
