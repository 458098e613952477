// Package rsd makes and destroys RSD groups, through which every NPU is used.
//
// It believes no exit status: every change is followed by a read, and only the read counts.
package rsd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	maxGroupID = 63
	// attempts covers an administrator's changes between our reads and our commands.
	attempts = 4
	// reportLife lets the read that verifies one change serve as the first read of the next in line.
	reportLife = 20 * time.Millisecond
	// queuedReportLife replaces it for one who was already in line during that read, and has only
	// been kept waiting for a processor since.
	queuedReportLife = 250 * time.Millisecond
)

// Group is a group that exists on the host.
type Group struct {
	ID      int
	Members npu.Set
	// Report is the read that showed it.
	Report smi.Report
}

// NodePath is the group's device node on the host.
func (g Group) NodePath() string { return nodePath(g.ID) }

func nodePath(id int) string { return fmt.Sprintf("/dev/rsd%d", id) }

// Guard returns why a group must be left alone, or nil if it may be destroyed or taken over.
// It is also asked about group 0, with the members that are about to leave it.
type Guard func(Group) error

// Manager changes the node's groups, one change at a time. It is safe for concurrent use.
type Manager struct {
	root   host.Root
	client smi.Client
	book   *book
	// Patience is how long a group's device node may lag behind its creation.
	Patience time.Duration

	turn chan struct{}
	// These belong to whoever has the turn.
	report smi.Report
	readAt time.Time
	life   time.Duration

	mu      sync.Mutex
	dialect smi.Dialect
	trusted []npu.Set
}

// New returns a manager that notes its own groups in runDir. If it finds no notes there, it takes
// groups that have exactly the members of an inherited set for its own.
func New(root host.Root, client smi.Client, runDir string, inherited []npu.Set) *Manager {
	book, found := openBook(runDir)
	m := &Manager{root: root, client: client, book: book, Patience: 5 * time.Second, turn: make(chan struct{}, 1)}
	if !found {
		m.trusted = inherited
	}
	return m
}

// Trust makes the next Ensure of these members take over an existing group even if it is in use:
// the caller knows that the users are the holder's own.
func (m *Manager) Trust(members npu.Set) {
	// While the holder's record was lost its group counted as released, and a sweep would still take it.
	for id, n := range m.book.all() {
		if n.State == released && n.Members.Equal(members) {
			_ = m.book.set(id, members, live) // memory has it even if the file does not
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trusted = append(m.trusted, members)
}

// Reserve takes the group of that ID for ours if it has exactly these members, and otherwise has
// Ensure make theirs under that ID if it is free. It does nothing if they have a group of ours.
func (m *Manager) Reserve(id int, members npu.Set) {
	if _, found := m.book.find(members); !found && m.book.get(id).State != live {
		_ = m.book.set(id, members, live) // memory has it even if the file does not
	}
}

// Read asks rbln-smi which group each device is in.
func (m *Manager) Read(ctx context.Context) (smi.Report, error) {
	unlock, err := m.lock(ctx)
	if err != nil {
		return smi.Report{}, err
	}
	defer unlock()
	return m.read(ctx)
}

func (m *Manager) spendTrust(members npu.Set) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := len(m.trusted)
	m.trusted = slices.DeleteFunc(m.trusted, members.Equal)
	return len(m.trusted) < before
}

// ErrUnreadable means that nothing was learnt about the groups, not that one is wrong.
var ErrUnreadable = errors.New("cannot read the groups")

// errUnverified marks a change that the read after it did not show. Another attempt may work.
var errUnverified = errors.New("the driver did not make the change")

// Ensure makes the devices one group with no other member, and returns the group's node.
// Repeating it changes nothing.
func (m *Manager) Ensure(ctx context.Context, members npu.Set, guard Guard) (npu.Node, error) {
	var id int
	var err error
	for range attempts {
		// Giving up the turn between attempts lets other claims past one that keeps failing.
		id, err = m.converge(ctx, members, guard)
		if !errors.Is(err, errUnverified) || errors.Is(err, smi.ErrTimeout) {
			break
		}
	}
	if err != nil {
		return npu.Node{}, fmt.Errorf("make an RSD group of %s: %w", members, err)
	}
	return m.awaitNode(ctx, id)
}

func (m *Manager) converge(ctx context.Context, members npu.Set, guard Guard) (int, error) {
	unlock, err := m.lock(ctx)
	if err != nil {
		return 0, err
	}
	defer unlock()
	// From here on a caller that gives up must not leave a change unverified.
	ctx = context.WithoutCancel(ctx)
	report, err := m.read(ctx)
	if err != nil {
		return 0, err
	}
	ungrouped, err := inDefaultGroup(report, members)
	if err != nil {
		return 0, err
	}
	trusted := m.spendTrust(members)
	groups := report.Groups()
	var obstacles []int
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		group, ours := Group{id, groups[id], report}, m.book.get(id)
		switch {
		case group.Members.Equal(members):
			if !trusted && (ours.State != live || !ours.Members.Equal(members)) {
				if err := guard(group); err != nil {
					return 0, err
				}
			}
			return id, m.book.set(id, members, live)
		case group.Members.Overlaps(members):
			m.Suspect(members) // Its node may look intact, and no container may get it if the change below fails.
			if err := guard(group); err != nil {
				return 0, err
			}
			obstacles = append(obstacles, id)
		case ours.State == unverified && ours.Members.Equal(members) && guard(group) == nil:
			obstacles = append(obstacles, id) // an earlier attempt, which caught other devices
		}
	}
	if len(ungrouped) > 0 {
		if err := guard(Group{0, addresses(ungrouped), report}); err != nil {
			return 0, err
		}
	}
	if len(obstacles) > 0 {
		if report, err = m.destroy(ctx, obstacles); err != nil {
			return 0, err
		}
	}
	return m.create(ctx, report, members)
}

// inDefaultGroup returns those of the members that are in group 0.
func inDefaultGroup(report smi.Report, members npu.Set) ([]smi.Device, error) {
	var devices []smi.Device
	for _, address := range members {
		device, listed := report.Device(address)
		if !listed || device.Group == smi.Unknown {
			return nil, fmt.Errorf("rbln-smi does not say which group %s is in", address.Name())
		}
		if device.Group == 0 {
			devices = append(devices, device)
		}
	}
	return devices, nil
}

func addresses(devices []smi.Device) npu.Set {
	set := make(npu.Set, len(devices))
	for i, device := range devices {
		set[i] = device.Address
	}
	return set
}

func (m *Manager) create(ctx context.Context, report smi.Report, members npu.Set) (int, error) {
	devices, err := inDefaultGroup(report, members)
	if err != nil {
		return 0, err
	}
	if len(devices) < len(members) {
		return 0, fmt.Errorf("%w: something else is changing groups", errUnverified)
	}
	dialect, err := m.Dialect(ctx)
	if err != nil {
		return 0, err
	}
	id, err := m.pickID(report.Groups(), members)
	if err != nil {
		return 0, err
	}
	// Note it first: after a crash, this is how a group with the wrong members is known for ours.
	if err := m.book.set(id, members, unverified); err != nil {
		return 0, err
	}
	m.readAt = time.Time{}
	changeErr := m.client.CreateGroup(ctx, dialect, id, devices)
	if report, err = m.read(ctx); err != nil {
		return 0, err
	}
	made := report.Groups()[id]
	if made.Equal(members) {
		klog.FromContext(ctx).Info("Created RSD group", "group", id, "devices", members.Names())
		return id, m.book.set(id, members, live)
	}
	m.ForgetDialect() // the driver may have been replaced
	if len(made) == 0 || changeErr != nil && !errors.Is(changeErr, smi.ErrTimeout) {
		m.book.forget(id) // nothing was made, or someone else took the ID first
	}
	if changeErr != nil {
		return 0, fmt.Errorf("%w: %w", errUnverified, changeErr)
	}
	return 0, fmt.Errorf("%w: group %d has the members [%s]", errUnverified, id, made)
}

// pickID prefers the ID that the same members had, which their running containers still point at.
// Otherwise it avoids other holders' IDs, and IDs whose old node could be mistaken for the new one.
func (m *Manager) pickID(existing map[int]npu.Set, members npu.Set) (int, error) {
	if id, found := m.book.find(members); found && existing[id] == nil {
		return id, nil
	}
	for _, fussy := range []bool{true, false} {
		for id := 1; id <= maxGroupID; id++ {
			if existing[id] == nil && m.book.get(id).State != live && (!fussy || !m.root.Exists(nodePath(id))) {
				return id, nil
			}
		}
	}
	return 0, fmt.Errorf("all %d group IDs are taken: destroy unused groups with rbln-smi group -d", maxGroupID)
}

func (m *Manager) destroy(ctx context.Context, ids []int) (smi.Report, error) {
	m.readAt = time.Time{}
	changeErr := m.client.DestroyGroups(ctx, ids)
	report, err := m.read(ctx)
	if err != nil {
		return report, err
	}
	groups := report.Groups()
	for _, id := range ids {
		if groups[id] != nil {
			err = errors.Join(fmt.Errorf("%w: RSD group %d is still there", errUnverified, id), changeErr)
			continue
		}
		m.book.forget(id)
		klog.FromContext(ctx).Info("Destroyed RSD group", "group", id)
	}
	return report, err
}

func (m *Manager) read(ctx context.Context) (smi.Report, error) {
	if time.Since(m.readAt) < m.life {
		return m.report, nil
	}
	report, err := m.client.Groups(ctx)
	if err != nil {
		return report, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	m.report, m.readAt = report, time.Now()
	return report, nil
}

// Dialect returns the dialect of rbln-smi, which is asked only once. Calling it early takes that
// question out of the first claim's wait.
func (m *Manager) Dialect(ctx context.Context) (smi.Dialect, error) {
	m.mu.Lock()
	dialect := m.dialect
	m.mu.Unlock()
	if dialect != 0 {
		return dialect, nil
	}
	dialect, err := m.client.Dialect(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialect = dialect
	return dialect, err
}

// ForgetDialect is for when the driver's files have changed.
func (m *Manager) ForgetDialect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialect = 0
}
