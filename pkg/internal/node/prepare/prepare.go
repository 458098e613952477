package prepare

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// AwaitFree waits a little for any other holder of the record's devices to release them, and otherwise names it.
func (m *Manager) AwaitFree(ctx context.Context, record ledger.Record) error {
	return m.retry(ctx, func() error { return ledger.FindOtherHolder(record, m.ledger.Records()) })
}

// Prepare gives a holder the devices and groups of its record, or says why it cannot.
// Repeating it repairs whatever is missing.
func (m *Manager) Prepare(ctx context.Context, record ledger.Record) error {
	unlock, err := m.locks.Lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	defer m.Changed()
	leave, err := m.Gate.enter(record)
	if err != nil {
		return err
	}
	defer leave()

	_, existed := m.ledger.Get(record.ID)
	wasLost := m.lost.Has(record.ID)
	isNew := !existed && !wasLost
	if isNew {
		if err := m.checkNotInLostGroup(ctx, record); err != nil {
			return err
		}
	}
	if err := m.retry(ctx, func() error { return m.checkAndRecord(ctx, &record, isNew) }); err != nil {
		return err
	}
	if wasLost {
		for _, group := range record.Groups {
			m.groups.Trust(group)
		}
		m.markRecovered(record.ID)
	}
	if !isNew {
		m.Containers.NoteLostGroups(record)
	}
	err = m.build(ctx, record)
	if err == nil {
		return nil
	}
	m.foreignUsers.Invalidate()
	if errors.Is(err, rsd.ErrUnreadable) {
		m.Inventory.SuspectSMI()
	}
	if isNew {
		// The kubelet was not told of these devices. If this fails too, the kubelet's own unprepare removes the record.
		err = errors.Join(err, m.unprepare(ctx, record.ID, nil))
	}
	return err
}

// checkNotInLostGroup refuses devices that a lost record may have, before a new record is written. The check of
// their group would refuse them later, but a crash in between would leave the new record in the lost one's way.
func (m *Manager) checkNotInLostGroup(ctx context.Context, record ledger.Record) error {
	if len(m.LostRecords()) == 0 || len(record.Groups) == 0 {
		return nil
	}
	// While a record is lost, deleteUnusedGroups deletes nothing. It only marks each group without a record as foreign.
	if err := m.deleteUnusedGroups(ctx, nil); err != nil {
		return err
	}
	groups, err := m.groups.ForeignGroups(ctx)
	for _, group := range groups {
		if group.ID != 0 && group.Members.Overlaps(record.Grouped()) {
			return usage.LostHolderError(group)
		}
	}
	return err
}

// checkAndRecord checks that the devices can be prepared and writes the record.
// isNew says that no container has the devices from this holder yet.
func (m *Manager) checkAndRecord(ctx context.Context, record *ledger.Record, isNew bool) error {
	snapshot, err := m.checkDevices(ctx, *record)
	if err != nil {
		return err
	}
	if err := m.Injector.RefreshLibraries(snapshot); err != nil {
		return err
	}
	if record.Passthrough {
		if err := m.checkVMDevices(record, snapshot); err != nil {
			return err
		}
	}
	if isNew {
		if err := m.Containers.StopStaleAndCheck(ctx, *record, snapshot); err != nil {
			return err
		}
	}
	stored, found := m.ledger.Get(record.ID)
	if found && keepsGroups(stored, *record) {
		record.Groups, record.Closed, record.Staged = stored.Groups, stored.Closed, stored.Staged
	}
	var groups []npu.Set
	for _, group := range record.Groups {
		group = slices.DeleteFunc(slices.Clone(group), func(address npu.Address) bool {
			device, _ := snapshot.Device(address)
			return !device.NeedsGroup()
		})
		if group.Overlaps(record.ExclusiveDevices()) {
			groups = append(groups, group)
		}
	}
	record.Groups = groups
	if found && reflect.DeepEqual(stored, *record) {
		return nil
	}
	return m.ledger.Put(*record)
}

// keepsGroups reports whether a claim is being prepared again. Only Regroup changes its groups then,
// because containers may be running in them. An adopted claim may have had none so far.
func keepsGroups(stored, record ledger.Record) bool {
	awaitsGroups := stored.Adopted() && len(stored.Groups) == 0
	return stored.Kind == v1alpha1.HolderClaim && stored.ExclusiveDevices().Equal(record.ExclusiveDevices()) && !awaitsGroups
}

// checkDevices reads the record's devices afresh. A device that the holder only monitors, or only shares a group
// with, may be faulty but must be there.
func (m *Manager) checkDevices(ctx context.Context, record ledger.Record) (inventory.Snapshot, error) {
	snapshot, err := m.Inventory.Current(ctx, record.AllDevices().Union(record.Grouped()))
	if err != nil {
		return snapshot, err
	}
	if err := record.CheckWorkload(snapshot.Passthrough); err != nil {
		return snapshot, err
	}
	held := record.ExclusiveDevices()
	for _, address := range record.AllDevices().Union(record.Grouped()) {
		device, found := snapshot.Device(address)
		if !found {
			return snapshot, fmt.Errorf("this node has no NPU %s", address.Name())
		}
		mustBeHealthy, isMissing := held.Has(address), device.Node.Path == ""
		if device.Problem != "" && (mustBeHealthy || isMissing) {
			return snapshot, fmt.Errorf("%s cannot be used: %s", address.Name(), device.Problem)
		}
	}
	return snapshot, nil
}

// checkVMDevices refuses devices that someone else has open, and notes the groups that a limits pod is given.
func (m *Manager) checkVMDevices(record *ledger.Record, snapshot inventory.Snapshot) error {
	if _, recorded := m.ledger.Get(record.ID); !recorded && !m.lost.Has(record.ID) {
		if err := m.CheckNotInUse(*record); err != nil {
			return err
		}
	}
	record.Devices = slices.Clone(record.Devices)
	for i, allocated := range record.Devices {
		if device, _ := snapshot.Device(allocated.Address); record.FromDevicePlugin() && allocated.IOMMUGroup == "" {
			record.Devices[i].IOMMUGroup = device.IOMMUGroup
		}
	}
	return nil
}

// build makes the record's groups and tells the container runtime about them.
func (m *Manager) build(ctx context.Context, record ledger.Record) error {
	nodes := make([]npu.DeviceNode, len(record.Groups))
	for i, group := range record.Groups {
		if record.IsClosed(group) {
			continue
		}
		node, err := m.ensureGroup(ctx, group)
		if err != nil {
			return err
		}
		nodes[i] = node
	}
	// The wait for the groups may have been long, and names move when a device is reset.
	snapshot, err := m.checkDevices(ctx, record)
	if err != nil {
		return err
	}
	m.notePrepared(record.ID)
	_, err = m.Injector.Inject(record, snapshot, nodes)
	return err
}

// ensureGroup makes or verifies a group, and notes its members' bindings.
func (m *Manager) ensureGroup(ctx context.Context, members npu.Set) (npu.DeviceNode, error) {
	bindings := m.Inventory.Snapshot().Bindings
	node, err := m.groups.Ensure(ctx, members, m.usage.NewGroupCheck())
	if err != nil {
		return node, err
	}
	m.Containers.NoteGroup(node)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, address := range members {
		m.groupedAs[address] = bindings[address]
	}
	return node, nil
}

// retry repeats try until it succeeds or Timeouts.DeviceReady has passed, and returns its last error.
func (m *Manager) retry(ctx context.Context, try func() error) error {
	var err error
	_ = wait.PollUntilContextTimeout(ctx, m.Timeouts.DeviceReady/50, m.Timeouts.DeviceReady, true, func(context.Context) (bool, error) {
		err = try()
		return err == nil, nil
	})
	return err
}
