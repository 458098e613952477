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
	if record.Kind == v1alpha1.HolderPod && record.Adopted() {
		return c.deliverInherited(record, cdi.Claim{Mounts: mounts})
	}
	if record.Kind == v1alpha1.HolderPod {
		held := record.Held()
		devices := slices.DeleteFunc(slices.Clone(snapshot.Devices), func(d npu.Device) bool { return !held.Has(d.Address) })
		return c.Links.Write(record.ID, devices, cmp.Or(groupNodes...), mounts)
	}
	spec := cdi.Claim{UID: record.ID, Reboots: record.Reboots, Mounts: mounts}
	if spec.Hook, err = c.writeHookFile(record, snapshot, groupNodes); err != nil {
		return false, err
	}
	for _, grant := range record.Grants {
		if device, startable := c.cdiDevice(record, grant, snapshot, groupNodes); startable {
			spec.Devices = append(spec.Devices, device)
		}
	}
	if record.Adopted() {
		if changed, err = c.deliverInherited(record, spec); err != nil {
			return changed, err
		}
	}
	rewritten, err := c.specs.Write(spec)
	return changed || rewritten, err
}

// cdiDevice reports false for a device whose group is being replaced. Without its CDI name the runtime
// cannot create a container, and the kubelet keeps trying.
func (c *Custody) cdiDevice(record ledger.Record, grant ledger.Grant, snapshot inventory.Snapshot, groupNodes []npu.Node) (_ cdi.Device, startable bool) {
	found, _ := snapshot.Device(grant.Address)
	device := cdi.Device{Address: grant.Address, Admin: grant.Admin, Node: found.Node, VendorName: grant.VendorName}
	if !needsGroup(record, grant, found) {
		if grant.VendorGroup == ledger.DefaultGroup {
			device.Group, _ = c.Root.Node(host.GroupNode) // without it, as without a group, the runtime finds no NPU
		}
		return device, true
	}
	for i, group := range record.Groups {
		if group.Has(grant.Address) && !record.IsClosed(group) {
			device.Group = groupNodes[i]
			return device, true
		}
	}
	return device, false
}

// retract undoes deliver, so that no more containers start for the holder.
func (c *Custody) retract(id string) error {
	return errors.Join(c.specs.Remove(id), c.removeHookFile(id), c.Links.Remove(id), c.Metadata.Remove(id))
}
