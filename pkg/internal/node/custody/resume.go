package custody

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// Resume readies an adopted pod for the start of a container that has these devices. The kubelet
// replays the vendor's answer, which names the devices' nodes and groupPath on the host. Those cannot
// be pointed elsewhere, so the start is refused unless they lead to the pod's own devices and group.
func (c *Custody) Resume(ctx context.Context, id string, names []string, groupPath string) error {
	unlock, err := c.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.Changed()
	record, found := c.ledger.Get(id)
	if !found {
		return errors.New("the pod's NPUs have been released")
	}
	var devices npu.Set
	for _, grant := range record.Grants {
		if slices.Contains(names, grant.VendorName) {
			devices = devices.Union(npu.Set{grant.Address})
		}
	}
	if err := c.patiently(ctx, func() error { return c.unmoved(ctx, record, devices) }); err != nil {
		return err
	}
	var groupID int
	if _, err := fmt.Sscanf(groupPath, "/dev/rsd%d", &groupID); err == nil && groupID > 0 {
		if record, err = c.recordVendorGroup(ctx, record, devices, groupID); err != nil {
			return err
		}
	}
	if err := c.build(ctx, record); err != nil || groupPath == "" || groupPath == host.GroupNode {
		return err
	}
	given, _ := c.Root.Node(groupPath)
	for _, group := range record.Groups {
		if node, _ := c.groups.Known(group); group.Equal(devices) && given.Path != "" && node.Major == given.Major && node.Minor == given.Minor {
			return nil
		}
	}
	return fmt.Errorf("the vendor's plugin gave this pod %s, which is no longer the RSD group of %s: recreate the pod", groupPath, devices)
}

// unmoved checks that the devices can be used, and still have the names that the vendor's plugin knew.
func (c *Custody) unmoved(ctx context.Context, record ledger.Record, devices npu.Set) error {
	snapshot, err := c.usable(ctx, record)
	if err != nil {
		return err
	}
	for _, grant := range record.Grants {
		if device, _ := snapshot.Device(grant.Address); devices.Has(grant.Address) && device.Name != grant.VendorName {
			return fmt.Errorf("the vendor's plugin gave this pod /dev/%s, but %s is now %s: recreate the pod", grant.VendorName, grant.Address.Name(), device.Name)
		}
	}
	return nil
}

// recordVendorGroup records the group that a container's answer names, if the pod has no such group: it may have
// been lost, or made over for another of the pod's containers.
func (c *Custody) recordVendorGroup(ctx context.Context, record ledger.Record, devices npu.Set, id int) (ledger.Record, error) {
	var former []npu.Set
	for _, group := range record.Groups {
		if group.Equal(devices) && record.VendorGroup(group) == id {
			return record, nil
		} else if group.Overlaps(devices) {
			former = append(former, group)
		}
	}
	if err := c.Idle(ledger.Record{Grants: slices.DeleteFunc(slices.Clone(record.Grants), func(g ledger.Grant) bool { return !devices.Has(g.Address) }), Groups: former}); err != nil {
		return record, err
	}
	record = record.WithVendorGroup(devices, id)
	if err := c.ledger.Put(record); err != nil {
		return record, err
	}
	err := c.sweep(ctx, former)
	c.reserveGroups(record)
	return record, err
}
