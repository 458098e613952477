package prepare

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// Grouping says how the devices of some claims should be grouped.
type Grouping struct {
	// Groups have no member in common.
	Groups []npu.Set
	// Staged has the devices whose groups will change once an init container has started.
	Staged npu.Set
}

// Apply returns the record with the groups that have any of its devices.
func (g Grouping) Apply(record ledger.Record) ledger.Record {
	held := record.ExclusiveDevices()
	record.Groups, record.Closed, record.Staged = nil, nil, g.Staged.Overlaps(held)
	for _, group := range g.Groups {
		if group.Overlaps(held) {
			record.Groups = append(record.Groups, group)
		}
	}
	return record
}

// Regroup moves prepared claims towards a grouping, as far as their running containers allow. Call it
// again when such a container has ended. For claims that already have the grouping it runs no command.
//
// A group that has to go is first closed, so that no more containers start in it. Only then is it checked
// for users: in the other order, a container could start between the check and the group's end.
func (m *Manager) Regroup(ctx context.Context, claims []ledger.Record, wanted Grouping) error {
	var records []ledger.Record
	// The claims are sorted by ID, so two callers cannot wait for each other's locks.
	for _, claim := range claims {
		if sameGrouping(claim, wanted.Apply(claim)) {
			continue
		}
		unlock, err := m.locks.Lock(ctx, claim.ID)
		if err != nil {
			return err
		}
		defer unlock()
		if record, found := m.ledger.Get(claim.ID); found && !record.Unprepared() {
			records = append(records, record)
		}
	}
	if len(records) == 0 {
		return nil
	}
	defer m.Changed()
	if err := m.closeGroups(ctx, records, wanted); err != nil {
		return err
	}
	if err := m.dropIdleGroups(ctx, records); err != nil {
		return err
	}
	return m.addGroups(ctx, records, wanted)
}

func sameGrouping(a, b ledger.Record) bool {
	notInB := func(group npu.Set) bool { return !b.HasGroup(group) }
	sameGroups := len(a.Groups) == len(b.Groups) && !slices.ContainsFunc(a.Groups, notInB)
	return sameGroups && len(a.Closed) == len(b.Closed) && a.Staged == b.Staged
}

// closeGroups takes the groups that are not wanted out of the CDI specs, and reopens any that are wanted again.
// The kubelet then waits and tries again, where a start that the hook refuses would end a pod that never restarts.
func (m *Manager) closeGroups(ctx context.Context, records []ledger.Record, wanted Grouping) error {
	changed, err := m.updateRecords(records, func(record ledger.Record) ledger.Record {
		target := wanted.Apply(record)
		record.Closed, record.Staged = nil, target.Staged
		for _, group := range record.Groups {
			if !target.HasGroup(group) {
				record.Closed = append(record.Closed, group)
			}
		}
		return record
	})
	for _, record := range changed {
		if _, rebuildErr := m.rebuild(ctx, record, &repairPass{}); rebuildErr != nil {
			// Without a spec no container starts in the groups either. The next repair reports the cause.
			err = errors.Join(err, m.Injector.Remove(record.ID))
		}
	}
	return err
}

// dropIdleGroups destroys the closed groups that no container has.
func (m *Manager) dropIdleGroups(ctx context.Context, records []ledger.Record) error {
	if err := m.Containers.CheckVisible(); err != nil {
		return err
	}
	var idle []npu.Set
	check := m.usage.NewScan()
	for _, record := range records {
		for _, group := range record.Closed {
			if m.hasNoUser(group, check) {
				idle = append(idle, group)
			}
		}
	}
	if len(idle) == 0 {
		return nil
	}
	_, err := m.updateRecords(records, func(record ledger.Record) ledger.Record { return record.WithoutGroups(idle) })
	if err != nil {
		return err
	}
	return m.deleteUnusedGroups(ctx, idle)
}

// hasNoUser reports whether a closed group has no user. An init container may run for hours, so the host's
// processes are listed again only when the process that was last found in the group has ended.
func (m *Manager) hasNoUser(members npu.Set, check usage.Scan) bool {
	first := members[0] // A chip is in one group at a time.
	m.mu.Lock()
	user, known := m.closedUsers[first]
	m.mu.Unlock()
	if known && user.Devices.Equal(members) && m.Root.IsRunning(user.User) {
		return false
	}
	err := check.CheckGroup(members)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.closedUsers, first)
	if inUse, found := errors.AsType[*usage.InUseError](err); found && inUse.User.Container.IsWorkload() {
		m.closedUsers[first] = inUse
	}
	return err == nil
}

// addGroups makes the wanted groups that no closed group is in the way of.
func (m *Manager) addGroups(ctx context.Context, records []ledger.Record, wanted Grouping) error {
	var closed npu.Set
	for _, record := range records {
		closed = closed.Union(npu.NewSet(slices.Concat(record.Closed...)...))
	}
	changed, err := m.updateRecords(records, func(record ledger.Record) ledger.Record {
		for _, group := range wanted.Apply(record).Groups {
			if !record.HasGroup(group) && !group.Overlaps(closed) {
				record.Groups = append(slices.Clip(record.Groups), group)
			}
		}
		return record
	})
	for _, record := range changed {
		err = errors.Join(err, m.build(ctx, record))
	}
	return err
}

// updateRecords changes records in the ledger and in the slice, and returns those that differ from before.
func (m *Manager) updateRecords(records []ledger.Record, change func(ledger.Record) ledger.Record) ([]ledger.Record, error) {
	var changed []ledger.Record
	for i, before := range records {
		records[i] = change(before)
		if !reflect.DeepEqual(before, records[i]) {
			changed = append(changed, records[i])
		}
	}
	if err := m.ledger.PutTogether(changed); err != nil {
		return nil, err
	}
	return changed, nil
}
