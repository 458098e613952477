package custody

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// Grouping says how the devices of some claims should be grouped.
type Grouping struct {
	// Groups have no member in common.
	Groups []npu.Set
	// Staged has the devices whose groups will change once an init container has started.
	Staged npu.Set
}

// Apply returns the record with those of the groups that have any of its devices.
func (g Grouping) Apply(record ledger.Record) ledger.Record {
	held := record.Held()
	record.Groups, record.Closed, record.Staged = nil, nil, g.Staged.Overlaps(held)
	for _, group := range g.Groups {
		if group.Overlaps(held) {
			record.Groups = append(record.Groups, group)
		}
	}
	return record
}

// Regroup moves prepared claims towards a grouping, as far as their running containers allow. Call it
// again when one of those has ended. It changes nothing and runs no command for claims that are grouped so.
//
// A group that has to go is first closed, so that no more containers start in it. Only then is it checked
// for users: in the other order, a container could start between the check and the group's end.
func (c *Custody) Regroup(ctx context.Context, claims []ledger.Record, wanted Grouping) error {
	var records []ledger.Record
	for _, claim := range claims { // sorted by ID, so two callers cannot wait for each other's locks
		if sameGrouping(claim, wanted.Apply(claim)) {
			continue
		}
		unlock, err := c.locks.Lock(ctx, claim.ID)
		if err != nil {
			return err
		}
		defer unlock()
		if record, found := c.ledger.Get(claim.ID); found && !record.Dormant() {
			records = append(records, record)
		}
	}
	if len(records) == 0 {
		return nil
	}
	defer c.Changed()
	if err := c.closeGroups(ctx, records, wanted); err != nil {
		return err
	}
	if err := c.dropIdleGroups(ctx, records); err != nil {
		return err
	}
	return c.addGroups(ctx, records, wanted)
}

func sameGrouping(a, b ledger.Record) bool {
	notInB := func(group npu.Set) bool { return !b.HasGroup(group) }
	sameGroups := len(a.Groups) == len(b.Groups) && !slices.ContainsFunc(a.Groups, notInB)
	return sameGroups && len(a.Closed) == len(b.Closed) && a.Staged == b.Staged
}

// closeGroups takes the groups that are not wanted out of the CDI specs, and reopens any that are wanted again.
// The kubelet then waits and tries again, where a start that the hook refuses would end a pod that never restarts.
func (c *Custody) closeGroups(ctx context.Context, records []ledger.Record, wanted Grouping) error {
	changed, err := c.updateRecords(records, func(record ledger.Record) ledger.Record {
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
		if _, rebuildErr := c.rebuild(ctx, record, &repairPass{}); rebuildErr != nil {
			err = errors.Join(err, c.retract(record.ID)) // which also closes the groups; the next repair reports the cause
		}
	}
	return err
}

// dropIdleGroups destroys the closed groups that no container has.
func (c *Custody) dropIdleGroups(ctx context.Context, records []ledger.Record) error {
	if err := c.checkContainers(); err != nil {
		return err
	}
	var idle []npu.Set
	check := c.newIdleCheck()
	for _, record := range records {
		for _, group := range record.Closed {
			if c.isVacant(group, check) {
				idle = append(idle, group)
			}
		}
	}
	if len(idle) == 0 {
		return nil
	}
	_, err := c.updateRecords(records, func(record ledger.Record) ledger.Record { return record.WithoutGroups(idle) })
	if err != nil {
		return err
	}
	return c.sweep(ctx, idle)
}

// isVacant reports whether a closed group has no user. An init container may run for hours, so the host's
// processes are listed again only when the one that was last found in the group has ended.
func (c *Custody) isVacant(members npu.Set, check idleCheck) bool {
	first := members[0] // a chip is in one group at a time
	c.mu.Lock()
	user, known := c.closedUsers[first]
	c.mu.Unlock()
	if known && user.devices.Equal(members) && c.Root.IsRunning(user.user) {
		return false
	}
	err := check.group(members)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.closedUsers, first)
	if inUse, found := errors.AsType[*inUseError](err); found && inUse.user.Container.IsWorkload() {
		c.closedUsers[first] = inUse
	}
	return err == nil
}

// addGroups makes the wanted groups that no closed group is in the way of.
func (c *Custody) addGroups(ctx context.Context, records []ledger.Record, wanted Grouping) error {
	var closed npu.Set
	for _, record := range records {
		closed = closed.Union(npu.NewSet(slices.Concat(record.Closed...)...))
	}
	changed, err := c.updateRecords(records, func(record ledger.Record) ledger.Record {
		for _, group := range wanted.Apply(record).Groups {
			if !record.HasGroup(group) && !group.Overlaps(closed) {
				record.Groups = append(slices.Clip(record.Groups), group)
			}
		}
		return record
	})
	for _, record := range changed {
		err = errors.Join(err, c.build(ctx, record))
	}
	return err
}

// updateRecords changes records in the ledger and in the slice, and returns those that differ from before.
func (c *Custody) updateRecords(records []ledger.Record, change func(ledger.Record) ledger.Record) ([]ledger.Record, error) {
	var changed []ledger.Record
	for i, before := range records {
		records[i] = change(before)
		if !reflect.DeepEqual(before, records[i]) {
			changed = append(changed, records[i])
		}
	}
	if err := c.ledger.PutTogether(changed); err != nil {
		return nil, err
	}
	return changed, nil
}
