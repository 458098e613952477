package custody

import (
	"cmp"
	"errors"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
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
	if record.Kind == v1alpha1.HolderPod {
		if record.Adopted {
			if err := c.deliverLegacy(record, snapshot, nil, mounts); err != nil {
				return false, err
			}
		}
		held := record.Held()
		devices := slices.DeleteFunc(slices.Clone(snapshot.Devices), func(d npu.Device) bool { return !held.Has(d.Address) })
		return c.Links.Write(record.ID, devices, cmp.Or(groupNodes...), mounts)
	}
	var devices, granted []cdi.Device
	for _, grant := range record.Grants {
		found, _ := snapshot.Device(grant.Address)
		device := cdi.Device{Address: grant.Address, Admin: grant.Admin, Node: found.Node}
		for i, group := range record.Groups {
			if group.Has(grant.Address) && !grant.Admin {
				device.Group = groupNodes[i]
			}
		}
		granted = append(granted, device)
		for device.Reboots = range record.Reboots + 1 {
			if !slices.Contains(devices, device) {
				devices = append(devices, device)
			}
		}
	}
	if record.HasLegacyNames() {
		if err := c.deliverLegacy(record, snapshot, granted, mounts); err != nil {
			return false, err
		}
	}
	return c.specs.Write(record.ID, devices, mounts)
}

// retract undoes deliver, so that no more containers start for the holder.
func (c *Custody) retract(id string) error {
	return errors.Join(c.specs.Remove(id), c.Links.Remove(id), c.Metadata.Remove(id), c.Legacy().RemoveClaim(id))
}
