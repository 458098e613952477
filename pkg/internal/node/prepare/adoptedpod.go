package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// PrepareAdoptedContainer readies an adopted pod for the start of a container that has these devices. The kubelet
// replays the vendor's answer, which names the devices' nodes and groupPath on the host. Those cannot
// be pointed elsewhere, so the start is refused unless they lead to the pod's own devices and group.
func (m *Manager) PrepareAdoptedContainer(ctx context.Context, id string, names []string, groupPath string) error {
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	record, found := m.ledger.Get(id)
	if !found {
		return errors.New("the pod's NPUs have been released")
	}
	var devices npu.Set
	for _, allocated := range record.Devices {
		if slices.Contains(names, allocated.VendorName) {
			devices = devices.Union(npu.Set{allocated.Address})
		}
	}
	if err := m.retry(ctx, func() error { return m.checkVendorNames(ctx, record, devices) }); err != nil {
		return err
	}
	var groupID int
	if _, err := fmt.Sscanf(groupPath, "/dev/rsd%d", &groupID); err == nil && groupID > 0 {
		if record, err = m.recordVendorGroup(ctx, record, devices, groupID); err != nil {
			return err
		}
	}
	if err := m.build(ctx, record); err != nil || groupPath == "" || groupPath == host.GroupNode {
		return err
	}
	given, _ := m.Root.DeviceNode(groupPath)
	for _, group := range record.Groups {
		if node, _ := m.groups.Known(group); group.Equal(devices) && given.Path != "" && node.Major == given.Major && node.Minor == given.Minor {
			return nil
		}
	}
	return fmt.Errorf("the vendor's plugin gave this pod %s, which is no longer the RSD group of %s: recreate the pod", groupPath, devices)
}

// checkVendorNames checks that the devices can be used, and still have the names that the vendor's plugin knew.
func (m *Manager) checkVendorNames(ctx context.Context, record ledger.Record, devices npu.Set) error {
	snapshot, err := m.checkDevices(ctx, record)
	if err != nil {
		return err
	}
	for _, allocated := range record.Devices {
		if device, _ := snapshot.Device(allocated.Address); devices.Has(allocated.Address) && device.Name != allocated.VendorName {
			return fmt.Errorf("the vendor's plugin gave this pod /dev/%s, but %s is now %s: recreate the pod", allocated.VendorName, allocated.Address.Name(), device.Name)
		}
	}
	return nil
}

// recordVendorGroup records the group that a container's answer names, if the pod has no such group: it may have
// been lost, or made over for another of the pod's containers.
func (m *Manager) recordVendorGroup(ctx context.Context, record ledger.Record, devices npu.Set, id int) (ledger.Record, error) {
	var former []npu.Set
	for _, group := range record.Groups {
		if group.Equal(devices) && record.VendorGroup(group) == id {
			return record, nil
		} else if group.Overlaps(devices) {
			former = append(former, group)
		}
	}
	if err := m.CheckNotInUse(ledger.Record{Devices: slices.DeleteFunc(slices.Clone(record.Devices), func(g ledger.AllocatedDevice) bool { return !devices.Has(g.Address) }), Groups: former}); err != nil {
		return record, err
	}
	record = record.WithVendorGroup(devices, id)
	if err := m.ledger.Put(record); err != nil {
		return record, err
	}
	err := m.deleteUnusedGroups(ctx, former)
	m.reserveGroups(record)
	return record, err
}
