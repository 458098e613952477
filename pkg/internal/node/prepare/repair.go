package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

// The kinds of repair. They are the values of a metric's label.
const (
	repairedRecord = "record"
	repairedGroup  = "group"
	repairedSpec   = "spec"
)

// Repairs counts what has been mended, by kind.
func (m *Manager) Repairs() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.repairs)
}

func (m *Manager) countRepair(kind string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.repairs[kind]++
}

// Repair brings the ledger's files, the groups and the CDI specs back in line with the records.
// The kubelet never asks twice for a running pod, so nobody else would. On a node where nothing has
// changed it runs no command. What it cannot mend is in [Manager.Problems].
func (m *Manager) Repair(ctx context.Context) {
	m.repairing.Lock()
	defer m.repairing.Unlock()
	logger := klog.FromContext(ctx)

	restored, err := m.ledger.RestoreFiles()
	problems := []error{err}
	for _, id := range restored {
		logger.Info("Restored a ledger record", "id", id)
		m.countRepair(repairedRecord)
	}

	snapshot := m.Inventory.Snapshot()
	hardware := snapshot.Fingerprint()
	verify := hardware != m.hardware
	canRunSMI := snapshot.DriverLoaded() && snapshot.DriverError == nil && !m.Gate.isPaused()
	canReadGroups := canRunSMI && slices.ContainsFunc(snapshot.Devices, npu.Device.NeedsGroup)
	if verify && canReadGroups {
		m.groups.ForgetDialect()
		// Asking now saves the first claim the wait. If the call fails, that claim asks again and reports it.
		_, _ = m.groups.Dialect(ctx)
	}
	m.hardware = hardware
	pass := m.repairHolders(ctx, verify)
	failures := fmt.Sprint(pass.failures, pass.closedAndGone)
	stopped, err := m.Containers.Watch(ctx, verify || pass.changed || failures != m.failures)
	m.failures = failures
	if stopped {
		pass = m.repairHolders(ctx, verify) // A group that a stale container was in can now be made anew.
	}
	problems = append(problems, err, m.Containers.CheckVisible())
	for _, record := range m.ledger.Records() {
		if err := pass.failures[record.ID]; err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", record, err))
		}
	}
	problems = append(problems, m.Injector.AdoptedSpecs.RemoveUnused(m.ledger.Records))
	if pass.unreadable != nil {
		m.hardware = "" // The next repair verifies again.
		m.Inventory.SuspectSMI()
	}
	if snapshot.DriverError == nil {
		problems = append(problems, m.deleteUnusedGroups(ctx, nil))
	}
	if verify {
		m.foreignUsers.Invalidate()
	}
	problems = append(problems, m.foreignUsers.Refresh(ctx, snapshot, canReadGroups))
	problems = slices.DeleteFunc(problems, func(err error) bool { return err == nil })

	m.mu.Lock()
	changed := !m.repairedOnce || fmt.Sprint(problems) != fmt.Sprint(m.problems)
	m.problems, m.unrepaired, m.repairedOnce = problems, pass.failures, true
	m.mu.Unlock()
	if changed {
		for _, problem := range problems {
			logger.Error(problem, "Cannot repair yet")
		}
		m.Changed()
	}
}

type repairPass struct {
	// verify has every group read, however intact its node looks.
	verify bool
	// unreadable is the first failure to read the groups. The pass does not wait for another.
	unreadable error
	// changed says that some holder was pointed at its devices anew, and failures says by ID why others were not.
	changed  bool
	failures map[string]error
	// closedAndGone has the closed groups that no longer exist. No repair makes them again, but a container may still run in one.
	closedAndGone []npu.Set
}

func (m *Manager) repairHolders(ctx context.Context, verify bool) *repairPass {
	pass := &repairPass{verify: verify, failures: map[string]error{}}
	for _, record := range m.ledger.Records() {
		if err := m.repairHolder(ctx, record.ID, pass); err != nil {
			pass.failures[record.ID] = err
		}
	}
	return pass
}

// Unrepaired says why a holder's containers cannot start at present, if that is so.
func (m *Manager) Unrepaired(id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unrepaired[id]
}

func (m *Manager) repairHolder(ctx context.Context, id string, pass *repairPass) error {
	unlock := m.locks.TryLock(id)
	if unlock == nil {
		if pass.verify {
			m.hardware = "" // The holder is being prepared or unprepared, so the next repair verifies again.
		}
		return nil
	}
	defer unlock()
	record, found := m.ledger.Get(id)
	if !found {
		return nil
	}
	changed, err := m.rebuild(ctx, record, pass)
	if changed {
		klog.FromContext(ctx).Info("Pointed a holder at its devices anew", "holder", record.String())
		m.countRepair(repairedSpec)
		pass.changed = true
	}
	if err != nil {
		// What the spec or links name may now be someone else's. Without them a container fails to start, and
		// the kubelet keeps trying until the repair succeeds.
		err = errors.Join(err, m.Injector.Remove(id))
	}
	return err
}

func (m *Manager) rebuild(ctx context.Context, record ledger.Record, pass *repairPass) (changed bool, err error) {
	if record.Unprepared() {
		return false, nil
	}
	snapshot := m.Inventory.Snapshot()
	for _, group := range record.Groups {
		if len(snapshot.DeviceNodes(group)) < len(group) || m.hasReboundMember(group, snapshot) {
			// A member that comes back is no longer in the group, though the group's node looks intact.
			m.groups.Invalidate(group)
		}
	}
	for _, address := range record.AllDevices() {
		device, found := snapshot.Device(address)
		if !found {
			return false, fmt.Errorf("%s is not on the PCI bus", address.Name())
		}
		if device.Node.Path == "" {
			return false, fmt.Errorf("%s: %s", address.Name(), device.Problem)
		}
	}
	nodes := make([]npu.DeviceNode, len(record.Groups))
	for i, group := range record.Groups {
		// No container starts in a closed group, so it is read back only if it is opened again.
		if record.IsClosed(group) {
			if node, _ := m.groups.Known(group); node.Path == "" {
				pass.closedAndGone = append(pass.closedAndGone, group)
			}
			if pass.verify {
				m.groups.Invalidate(group)
			}
			continue
		}
		nodes[i], err = m.repairGroup(ctx, group, pass)
		if err != nil {
			return false, err
		}
	}
	return m.Injector.Inject(record, m.Inventory.Snapshot(), nodes)
}

func (m *Manager) repairGroup(ctx context.Context, group npu.Set, pass *repairPass) (npu.DeviceNode, error) {
	known, intact := m.groups.Known(group)
	if pass.unreadable == nil && (pass.verify || !intact) {
		node, err := m.ensureGroup(ctx, group)
		if err == nil && (!intact || node != known) {
			m.countRepair(repairedGroup)
		}
		interrupted := ctx.Err() != nil
		if err == nil || (interrupted && intact) {
			return cmp.Or(node, known), nil
		}
		if !errors.Is(err, rsd.ErrUnreadable) {
			m.groups.Invalidate(group)
			return node, err
		}
		pass.unreadable = err
	}
	// One chip's fault can make rbln-smi fail, which is no reason to stop the others' containers.
	if !intact {
		return npu.DeviceNode{}, pass.unreadable
	}
	return known, nil
}

// ForeignUsersKnown reports whether a repair has looked for other users of the devices yet.
func (m *Manager) ForeignUsersKnown() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.repairedOnce
}

// hasReboundMember reports whether a member has been bound anew, and so has left the group, since it was read back.
func (m *Manager) hasReboundMember(members npu.Set, snapshot inventory.Snapshot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(members, func(address npu.Address) bool {
		grouped, known := m.groupedAs[address]
		return known && grouped.Inode != snapshot.Bindings[address].Inode
	})
}

// Problems lists the lost records, and what the last repair could not mend.
func (m *Manager) Problems() []error {
	problems := m.lost.Reasons()
	m.mu.Lock()
	defer m.mu.Unlock()
	return append(problems, m.problems...)
}
