package usage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
)

// Monitor keeps the list of foreign users: those that use a device without a record in the ledger.
// One goroutine at a time may call Refresh. The other methods are safe for concurrent use.
type Monitor struct {
	*Checker
	// Interval is the time between two searches when nothing else gives cause for one.
	Interval time.Duration
	// Changed is called when Users may have a new answer.
	Changed func()

	users   atomic.Pointer[[]ledger.Record]
	invalid atomic.Bool
	// searchedAt is the time of the last search, and groupsFingerprint describes the groups that it saw.
	searchedAt        time.Time
	groupsFingerprint string
}

// Users returns a stand-in record, without an ID, for each foreign user. The slice is shared, so do not change it.
func (m *Monitor) Users() []ledger.Record {
	if users := m.users.Load(); users != nil {
		return *users
	}
	return nil
}

// Invalidate makes the next Refresh search.
func (m *Monitor) Invalidate() { m.invalid.Store(true) }

// Refresh searches for foreign users if the list may be out of date. canReadGroups says that rbln-smi may be run.
func (m *Monitor) Refresh(ctx context.Context, snapshot inventory.Snapshot, canReadGroups bool) error {
	invalid, old := m.invalid.Swap(false), time.Since(m.searchedAt) >= m.Interval
	var users []ledger.Record
	var err error
	fingerprint := m.groupsFingerprint
	if snapshot.Passthrough {
		// Nothing shows that a virtual machine has opened a device, so the search is repeated at each interval.
		if !invalid && !old {
			return nil
		}
		users, err = m.findVMs(snapshot)
	} else {
		fingerprint = m.Groups.ForeignGroupsFingerprint()
		mayHaveEnded := old && len(m.Users()) > 0
		if !invalid && !mayHaveEnded && fingerprint == m.groupsFingerprint {
			return nil
		}
		if canReadGroups {
			users, err = m.findGroupUsers(ctx)
		}
	}
	if err != nil {
		m.Invalidate()
		return fmt.Errorf("look for other users of the NPUs: %w", err)
	}
	m.groupsFingerprint, m.searchedAt = fingerprint, time.Now()
	m.users.Store(&users)
	m.Changed()
	return nil
}

// findGroupUsers finds the users of the groups that no record has.
func (m *Monitor) findGroupUsers(ctx context.Context) ([]ledger.Record, error) {
	groups, err := m.Groups.ForeignGroups(ctx)
	if err != nil {
		return nil, err
	}
	// An adopted holder may work in the default group.
	heldInDefaultGroup := ledger.HeldBy(slices.DeleteFunc(m.Ledger.Records(), func(r ledger.Record) bool {
		return !r.InDefaultGroup() || len(r.Groups) > 0
	}))
	check := m.NewGroupCheck()
	var users []ledger.Record
	for _, group := range groups {
		if group.ID == 0 && heldInDefaultGroup.Contains(group.Members) {
			continue
		}
		inUse, found := errors.AsType[*groupInUseError](check(group))
		if !found {
			continue
		}
		user := ledger.Record{Kind: v1alpha1.HolderForeign, Name: fmt.Sprintf("%s in RSD group %d", inUse.user, group.ID)}
		if inUse.suspected {
			user.Kind = v1alpha1.HolderUnknown
		}
		for _, address := range group.Members {
			if address != "" {
				user.Devices = append(user.Devices, ledger.AllocatedDevice{Address: address})
			}
		}
		users = append(users, user)
	}
	return users, nil
}

// findVMs finds the processes that have the IOMMU group of a device that no record has.
func (m *Monitor) findVMs(snapshot inventory.Snapshot) ([]ledger.Record, error) {
	held := ledger.HeldBy(m.Ledger.Records())
	processes, err := m.Root.Users()
	if err != nil {
		return nil, err
	}
	held = held.Union(ledger.HeldBy(m.Ledger.Records())) // A holder may have come or gone during the listing.
	var users []ledger.Record
	for _, process := range processes {
		user := ledger.Record{Kind: v1alpha1.HolderForeign, Name: process.String()}
		for _, device := range snapshot.Devices {
			if device.Node.Path != "" && !held.Has(device.Address) && process.Uses(device.Node) {
				user.Devices = append(user.Devices, ledger.AllocatedDevice{Address: device.Address})
			}
		}
		if len(user.Devices) > 0 {
			users = append(users, user)
		}
	}
	return users, nil
}
