package prepare

import (
	"context"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Holder is one holder while its lock is held. It offers the steps of a prepare one by one, for holders that were
// running before the agent came, whose groups and paths must be taken as they are. An ordinary prepare does not use it.
type Holder struct {
	manager *Manager
	id      string
}

// WithHolder calls change with the lock of the holder that has this ID.
func (m *Manager) WithHolder(ctx context.Context, id string, change func(Holder) error) error {
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	return change(Holder{m, id})
}

// Record returns the holder's record, if it has one.
func (h Holder) Record() (ledger.Record, bool) { return h.manager.ledger.Get(h.id) }

// GroupFinder returns a record with the groups that its devices are in. It may call readGroups to ask rbln-smi.
type GroupFinder func(record ledger.Record, readGroups func() (smi.Report, error)) (ledger.Record, error)

// Import records a holder that already has its devices. It changes no group that exists.
func (h Holder) Import(ctx context.Context, record ledger.Record, withGroups GroupFinder) error {
	m := h.manager
	leave, err := m.Gate.enter(record)
	if err != nil {
		return err
	}
	defer leave()
	record, err = withGroups(record, func() (smi.Report, error) { return m.groups.Read(ctx) })
	if err != nil {
		return err
	}
	if err := m.ledger.Put(record); err != nil {
		return err
	}
	m.reserveGroups(record)
	for _, group := range record.Groups {
		if record.VendorGroup(group) != 0 {
			m.groups.Trust(group) // Reserve does nothing if an earlier import has left a group record with the same ID.
		}
	}
	m.markRecovered(record.ID)
	m.foreignUsers.Invalidate()
	_, _ = m.rebuild(ctx, record, &repairPass{}) // The next repair tries again, and reports a failure.
	return nil
}

// reserveGroups makes an imported holder's groups ours, under the IDs that they had.
func (m *Manager) reserveGroups(record ledger.Record) {
	for _, group := range record.Groups {
		if id := record.VendorGroup(group); id != 0 {
			m.groups.Reserve(id, group)
		}
	}
}

// Forget drops the holder's record and our own CDI spec, and leaves its groups as they are.
func (h Holder) Forget() error {
	m := h.manager
	if err := m.Injector.RemoveOwn(h.id); err != nil {
		return err
	}
	if err := m.ledger.Delete(h.id); err != nil {
		return err
	}
	m.forgetPrepared(h.id)
	m.groups.Forget(m.ledger.Groups())
	return nil
}

// UnprepareAndKeepDevices removes the holder's files and groups, but leaves a record that keeps its devices from others.
func (h Holder) UnprepareAndKeepDevices(ctx context.Context) error {
	m := h.manager
	record, found := h.Record()
	if err := m.Injector.Remove(h.id); err != nil || !found {
		return err
	}
	if err := m.ledger.Put(record.AsUnprepared()); err != nil {
		// A full disk must not keep the pod from terminating. The record and its groups go with the allocation.
		klog.FromContext(ctx).Error(err, "Cannot note that a claim is unprepared", "holder", record.String())
		return nil
	}
	m.forgetPrepared(h.id)
	m.deleteGroupsOf(ctx, h.id, exclusiveGroups(record))
	return nil
}

// AwaitDevices waits a little for the holder's devices to be usable and to pass the caller's check.
func (h Holder) AwaitDevices(ctx context.Context, check func(inventory.Snapshot) error) error {
	record, _ := h.Record()
	return h.manager.retry(ctx, func() error {
		snapshot, err := h.manager.checkDevices(ctx, record)
		if err != nil {
			return err
		}
		return check(snapshot)
	})
}

// ReplaceGroups stores a record with new groups, and destroys the former groups, which must have no user.
func (h Holder) ReplaceGroups(ctx context.Context, record ledger.Record, former []npu.Set) error {
	if err := h.manager.ledger.Put(record); err != nil {
		return err
	}
	err := h.manager.deleteUnusedGroups(ctx, former)
	h.manager.reserveGroups(record)
	return err
}

// Build makes the holder's groups and tells the container runtime about them.
func (h Holder) Build(ctx context.Context) error {
	record, _ := h.Record()
	return h.manager.build(ctx, record)
}

// HasGroupAt reports whether the holder has a group of these members, and the device node leads to that group.
func (h Holder) HasGroupAt(members npu.Set, node npu.DeviceNode) bool {
	record, _ := h.Record()
	groupNode, _ := h.manager.groups.Known(members)
	return record.HasGroup(members) && groupNode.SameDevice(node)
}
