package rsd

import (
	"context"
	"maps"
	"slices"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// DeleteUnusedGroups destroys the groups that we made and that no holder wants any more, unless the in-use check objects. It
// runs no command if there are none. It calls wanted again with the lock held, so that it keeps the group of a
// holder that has just been recorded.
func (m *Manager) DeleteUnusedGroups(ctx context.Context, wanted func() []npu.Set, checkNotInUse InUseCheck) error {
	if len(m.unwanted(wanted())) == 0 {
		return nil
	}
	unlock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	ctx = context.WithoutCancel(ctx)
	unwanted := m.unwanted(wanted())
	if len(unwanted) == 0 {
		return nil
	}
	for id, record := range unwanted {
		if record.State == live {
			// A failed save is ignored, because the record in memory has changed all the same.
			_ = m.store.set(id, record.Members, released)
		}
	}
	report, err := m.read(ctx)
	if err != nil {
		return err
	}
	groups := report.Groups()
	var toDestroy []int
	for _, id := range slices.Sorted(maps.Keys(unwanted)) {
		record := unwanted[id]
		replaced := record.State != unverified && !record.Members.Contains(groups[id])
		switch {
		case groups[id] == nil || replaced:
			// The group has gone, or another program's group has its ID now, so we have nothing to destroy.
			m.store.forget(id)
		case checkNotInUse(Group{id, groups[id], report}) == nil:
			toDestroy = append(toDestroy, id)
		}
	}
	if len(toDestroy) > 0 {
		_, err = m.destroy(ctx, toDestroy)
	}
	return err
}

// Forget drops the records of the groups that no holder wants. Call it when the driver has been unloaded, which
// destroys every group.
func (m *Manager) Forget(wanted []npu.Set) {
	for id := range m.unwanted(wanted) {
		m.store.forget(id)
	}
}

func (m *Manager) unwanted(wanted []npu.Set) map[int]groupRecord {
	records := m.store.all()
	maps.DeleteFunc(records, func(_ int, record groupRecord) bool {
		return record.State != released && slices.ContainsFunc(wanted, record.Members.Equal)
	})
	return records
}

// ForeignGroups lists the groups that no holder has: other people's, and leftovers. A device of the default
// group that may have a process at work is listed as a group of its own.
func (m *Manager) ForeignGroups(ctx context.Context) ([]Group, error) {
	unlock, err := m.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	report, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	groups := report.Groups()
	var foreign []Group
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		record := m.store.get(id)
		if record.State != live || !record.Members.Contains(groups[id]) {
			foreign = append(foreign, Group{id, groups[id], report})
		}
	}
	for _, device := range report.Devices {
		runsOnDevice := func(c smi.Context) bool { return c.Index == device.Index }
		if device.Group == 0 && slices.ContainsFunc(report.Contexts, runsOnDevice) {
			foreign = append(foreign, Group{0, npu.Set{device.Address}, report})
		}
	}
	return foreign, nil
}
