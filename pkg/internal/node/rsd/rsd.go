// Package rsd owns the node's RSD groups, and groups.json, which records the groups that the agent made. An RSD
// group is the driver's unit of access: a process uses NPUs through the device node of the group that they are in.
//
// The package does not trust the exit status of rbln-smi. It reads the groups back after every change, and only
// that read decides whether the change worked.
//
// Locks are taken in this order: Manager.changeLock, the [VendorLock], and then either Manager.mu or the store's
// mutex. The first two are held while rbln-smi and the caller's callbacks run, and the last two never are.
package rsd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	maxGroupID = 63
	// attempts is how often Ensure tries, since an administrator may change groups between our read and our
	// command.
	attempts = 4
	// defaultReportMaxAge is how long the output of rbln-smi may be reused. It lets the read that verifies one
	// change serve as the first read of the next change.
	defaultReportMaxAge = 20 * time.Millisecond
	// queuedReportMaxAge is the longer limit for a caller that was already waiting for the lock when rbln-smi last
	// ran. That saves one call for each claim in a burst.
	queuedReportMaxAge = 250 * time.Millisecond
)

// Group is a group that exists on the host.
type Group struct {
	ID      int
	Members npu.Set
	// Report is the output of rbln-smi in which the group was seen.
	Report smi.Report
}

// NodePath is the group's device node on the host.
func (g Group) NodePath() string { return nodePath(g.ID) }

func nodePath(id int) string { return fmt.Sprintf("/dev/rsd%d", id) }

// InUseCheck is the caller's in-use check. It returns why a group must be left alone, or nil if the group may be
// destroyed or taken over. It is also asked about group 0, with the members that are about to leave it. It runs
// with the manager's lock held, so it must not call a method that reads or changes groups through rbln-smi.
type InUseCheck func(Group) error

// Manager changes the node's groups, one change at a time. It is safe for concurrent use.
type Manager struct {
	root   host.Root
	client smi.Client
	store  *groupStore
	// NodeTimeout is how long a group's device node may take to appear.
	NodeTimeout time.Duration
	// VendorLockTimeout is how long a change waits for the vendor's tools to finish theirs.
	VendorLockTimeout time.Duration
	// DanglingNodes returns the group nodes that running containers still have although the groups have gone.
	DanglingNodes func() []npu.DeviceNode

	// changeLock allows one read or change of the groups at a time, and guards the cached report below. It is a
	// channel so that a waiter can give up when its context ends.
	changeLock   chan struct{}
	report       smi.Report
	readAt       time.Time
	reportMaxAge time.Duration

	// mu guards dialect and trusted.
	mu      sync.Mutex
	dialect smi.Dialect
	trusted []npu.Set
}

// New returns a manager that records its own groups in runDir. If runDir has no such record, the manager treats a
// group as its own when the group has exactly the members of an inherited set.
func New(root host.Root, client smi.Client, runDir string, inherited []npu.Set) *Manager {
	store, found := openGroupStore(runDir)
	m := &Manager{
		root: root, client: client, store: store,
		NodeTimeout: 5 * time.Second, VendorLockTimeout: 10 * time.Second, changeLock: make(chan struct{}, 1),
		DanglingNodes: func() []npu.DeviceNode { return nil },
	}
	if !found {
		m.trusted = inherited
	}
	return m
}

// Trust makes the next Ensure of these members take over an existing group even if it is in use:
// the caller knows that the users are the holder's own.
func (m *Manager) Trust(members npu.Set) {
	// While the holder's record was lost its group counted as released, and DeleteUnusedGroups would still destroy it.
	for id, record := range m.store.all() {
		if record.State == released && record.Members.Equal(members) {
			// A failed save is ignored, because the record in memory has changed all the same.
			_ = m.store.set(id, members, live)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trusted = append(m.trusted, members)
}

// Reserve records that these members belong in the group with that ID. Ensure then adopts that group if it has
// exactly these members, or creates it if the ID is free. Reserve does nothing if the members already have a
// live group of ours, or if the ID is another live group's.
func (m *Manager) Reserve(id int, members npu.Set) {
	_, hasGroup := m.store.find(members)
	if !hasGroup && m.store.get(id).State != live {
		// A failed save is ignored, because the record in memory has changed all the same.
		_ = m.store.set(id, members, live)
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

// consumeTrust reports whether Trust was called for these members, and clears that so that it counts only once.
func (m *Manager) consumeTrust(members npu.Set) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := len(m.trusted)
	m.trusted = slices.DeleteFunc(m.trusted, members.Equal)
	return len(m.trusted) < before
}

// ErrUnreadable means that nothing was learnt about the groups, not that one is wrong.
var ErrUnreadable = errors.New("cannot read the groups")

// read returns the groups, from the cached report if that is recent enough. The caller holds the lock.
func (m *Manager) read(ctx context.Context) (smi.Report, error) {
	if time.Since(m.readAt) < m.reportMaxAge {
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

// ForgetDialect makes the next change ask rbln-smi for its dialect again. Call it when the driver's files change.
func (m *Manager) ForgetDialect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialect = 0
}
