package prepare

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// CheckNotInUse returns an error while a process on the host has one of the record's groups or devices, or while that
// cannot be told. Call it before an Unprepare that the kubelet did not ask for.
func (m *Manager) CheckNotInUse(record ledger.Record) error {
	err := m.usage.NewScan().CheckRecord(record)
	if inUse, found := errors.AsType[*usage.InUseError](err); found && inUse.User.Container.IsWorkload() {
		m.Blocked(inUse.User.Container)
	}
	return err
}

// Unprepare takes back a holder's devices. It needs neither the driver nor the API server, and an
// unknown ID is no error.
func (m *Manager) Unprepare(ctx context.Context, id string) error {
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	record, _ := m.ledger.Get(id)
	return m.unprepare(ctx, id, exclusiveGroups(record))
}

// exclusiveGroups returns the RSD groups whose members all belong to this record. They can be destroyed without the check
// for unseen holders. A shared group needs that check, because the other claim may still run even if its record is lost.
func exclusiveGroups(record ledger.Record) []npu.Set {
	return slices.DeleteFunc(slices.Clone(record.Groups), func(group npu.Set) bool { return !record.ExclusiveDevices().Contains(group) })
}

func (m *Manager) unprepare(ctx context.Context, id string, released []npu.Set) error {
	if err := m.Injector.Remove(id); err != nil {
		return err
	}
	if err := m.ledger.Delete(id); err != nil {
		return err
	}
	m.markRecovered(id)
	m.forgetPrepared(id)
	m.deleteGroupsOf(ctx, id, released)
	return nil
}

// deleteGroupsOf destroys the groups that a holder has left. A group that stays harms nobody, since the
// next repair or prepare destroys it. So a hanging rbln-smi must not keep the pod from terminating.
func (m *Manager) deleteGroupsOf(ctx context.Context, id string, released []npu.Set) {
	deleted := make(chan struct{})
	m.deletions.Go(func() {
		defer close(deleted)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.Timeouts.GroupDeletion)
		defer cancel()
		// Some kubelets unprepare a claim under the second pod that uses it, if it is not that pod's first claim.
		check := m.usage.NewScan()
		idle := slices.DeleteFunc(released, func(members npu.Set) bool { return check.CheckGroupNode(members) != nil })
		if err := m.deleteUnusedGroups(ctx, idle); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot destroy an RSD group yet", "id", id)
		}
	})
	select {
	case <-deleted:
	case <-time.After(m.Timeouts.Unprepare):
	}
}

// deleteUnusedGroups destroys our groups that no record has. Those in released are known to have no users.
func (m *Manager) deleteUnusedGroups(ctx context.Context, released []npu.Set) error {
	snapshot := m.Inventory.Snapshot()
	if m.Gate.isPaused() {
		return nil
	}
	if !snapshot.DriverLoaded() {
		m.groups.Forget(m.ledger.Groups())
		return nil
	}
	checkNotInUse := m.usage.NewGroupCheck()
	return m.groups.DeleteUnusedGroups(ctx, m.ledger.Groups, func(group rsd.Group) error {
		if slices.ContainsFunc(released, group.Members.Equal) {
			return nil
		}
		return checkNotInUse(group)
	})
}
