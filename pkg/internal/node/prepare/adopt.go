package prepare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// ErrUnchecked marks a failure to adopt that may have left records which the vendor's plugins have outdated.
var ErrUnchecked = errors.New("cannot tell yet what they have handed out")

// Locate finds the device that the vendor's plugins would now call name.
func (m *Manager) Locate(name string) (npu.Address, error) {
	for _, device := range m.Inventory.Snapshot().Devices {
		if device.Name == name && name != "" {
			return device.Address, nil
		}
	}
	return "", fmt.Errorf("no NPU of this node is called %s", name)
}

// Adopt records a holder that one of the vendor's plugins has served, with the groups that its devices
// are in. It changes no group that exists, and does nothing for a holder that is recorded.
func (m *Manager) Adopt(ctx context.Context, record ledger.Record) error {
	unlock, err := m.locks.Lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if _, recorded := m.ledger.Get(record.ID); recorded {
		return nil
	}
	defer m.Changed()
	leave, err := m.Gate.enter(record)
	if err != nil {
		return err
	}
	defer leave()
	if !record.AllocatedOnly() {
		if err := m.inheritGroups(ctx, &record); err != nil {
			return err
		}
	}
	if err := m.ledger.Put(record); err != nil {
		return err
	}
	m.reserveGroups(record)
	for _, group := range record.Groups {
		if record.VendorGroup(group) != 0 {
			m.groups.Trust(group) // a group record from an earlier takeover may still have its ID
		}
	}
	m.markRecovered(record.ID)
	m.foreignUsers.Invalidate()
	klog.FromContext(ctx).Info("Adopted a holder from the vendor's plugin", "holder", record.String(), "devices", record.AllDevices().Names())
	_, _ = m.rebuild(ctx, record, &repairPass{}) // the next repair tries again, and reports
	return nil
}

func (m *Manager) inheritGroups(ctx context.Context, record *ledger.Record) error {
	snapshot := m.Inventory.Snapshot()
	held := slices.DeleteFunc(record.ExclusiveDevices(), func(address npu.Address) bool {
		device, _ := snapshot.Device(address)
		return !device.NeedsGroup()
	})
	if len(held) == 0 {
		return nil
	}
	report, err := m.groups.Read(ctx)
	if err != nil {
		return err
	}
	groups, grouped := report.Groups(), false
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		grouped = grouped || held.Overlaps(groups[id])
		if held.Contains(groups[id]) {
			*record = record.WithVendorGroup(groups[id], id)
		}
	}
	if record.Kind != v1alpha1.HolderClaim || len(record.Groups) > 0 {
		return nil
	}
	// Its running containers have group 0, and would lose their devices to any other.
	if shared, err := m.Root.DeviceNode(host.GroupNode); err == nil && !grouped && m.Injector.VendorGave(record.ID, shared) {
		record.Devices = slices.Clone(record.Devices)
		for i := range record.Devices {
			record.Devices[i].VendorGroup = ledger.DefaultGroup
		}
		return nil
	}
	// The kubelet does not prepare a claim again for a container's restart, so one whose group was lost
	// needs another now, unless its devices are at work without.
	if m.CheckNotInUse(*record) == nil {
		record.Groups = []npu.Set{held}
	}
	return nil
}

// Forget drops the record of an adopted holder that the vendor's plugin has since ended or served
// anew. It leaves the groups, which may be a successor's by now.
func (m *Manager) Forget(ctx context.Context, id string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w: %w", ErrUnchecked, err)
		}
	}()
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	if err := m.Injector.RemoveOwn(id); err != nil {
		return err
	}
	if err := m.ledger.Delete(id); err != nil {
		return err
	}
	m.forgetPrepared(id)
	m.groups.Forget(m.ledger.Groups())
	return nil
}

// reserveGroups makes an adopted holder's groups ours, under the IDs that they had.
func (m *Manager) reserveGroups(record ledger.Record) {
	for _, group := range record.Groups {
		if id := record.VendorGroup(group); id != 0 {
			m.groups.Reserve(id, group)
		}
	}
}

// UnprepareClaim is Unprepare for a claim that may stay allocated. An adopted one keeps its devices until it
// no longer is: the scheduler knows them by the vendor's names, and would book them again by ours.
func (m *Manager) UnprepareClaim(ctx context.Context, id string) error {
	if record, _ := m.ledger.Get(id); !record.Adopted() {
		return m.Unprepare(ctx, id)
	}
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	record, found := m.ledger.Get(id)
	if err := m.Injector.Remove(id); err != nil || !found {
		return err
	}
	allocatedOnly := record
	allocatedOnly.BootID, allocatedOnly.Reboots, allocatedOnly.Devices = "", 0, slices.Clone(record.Devices)
	allocatedOnly.Groups, allocatedOnly.Closed, allocatedOnly.Staged = nil, nil, false
	for i := range allocatedOnly.Devices {
		allocatedOnly.Devices[i].VendorGroup = 0
	}
	if err := m.ledger.Put(allocatedOnly); err != nil {
		// A full disk must not keep the pod from terminating. The record and its groups go with the allocation.
		klog.FromContext(ctx).Error(err, "Cannot note that a claim is unprepared", "holder", record.String())
		return nil
	}
	m.forgetPrepared(id)
	m.deleteGroupsOf(ctx, id, exclusiveGroups(record))
	return nil
}
