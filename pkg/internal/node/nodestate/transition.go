package nodestate

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Reason says why a node must be empty.
type Reason int

const (
	// ChangeAPI exists because nothing in Kubernetes stops the scheduler from booking a device once through each API.
	ChangeAPI Reason = iota + 1
	// ChangeWorkload binds the devices to another driver. The API may change with it.
	ChangeWorkload
	// Withdraw is the controller's request, before it changes the driver or uninstalls.
	Withdraw
)

// A Transition stops the node from offering devices, serves its holders until the last has gone, and only then lets
// something change. The agent answers it with a DrainCheck.
type Transition struct {
	// ID is new for each transition, so that an answer to an earlier one is never believed. The spec's generation
	// would not do, since a recreated RBLNNode counts from 1 again.
	ID     uint64
	Reason Reason
	// Blocker says what the transition waits for.
	Blocker error
}

// IsDrained reports whether the transition exists and waits for nothing.
func (t *Transition) IsDrained() bool { return t != nil && t.Blocker == nil }

// IsSameAs reports whether both are the same transition, or both nil.
func (t *Transition) IsSameAs(other *Transition) bool {
	if t == nil || other == nil {
		return t == other
	}
	return t.ID == other.ID
}

var (
	errCheckingChange     = errors.New("checking that no pod uses the other API or workload")
	errCheckingWithdrawal = errors.New("checking that no pod has been given an NPU")
)

// ErrChecking is the transition's Blocker while no holder is known and the node has not been empty for long enough.
func (t *Transition) ErrChecking() error {
	if t.Reason == Withdraw {
		return errCheckingWithdrawal
	}
	return errCheckingChange
}

// DrainCheck says whether the node is empty enough for one transition.
type DrainCheck struct {
	TransitionID uint64
	// Blocker says why the node is not empty. It is nil for an empty node.
	Blocker    error
	emptySince time.Time
}

// RequireStable believes that the node is empty only once it has been so for a period, and sets the Blocker to
// meanwhile until then. The scheduler may still be binding a pod that it placed before the devices were withdrawn.
func (c *DrainCheck) RequireStable(now time.Time, period time.Duration, meanwhile error) {
	if c.Blocker != nil {
		c.emptySince = time.Time{}
		return
	}
	if c.emptySince.IsZero() {
		c.emptySince = now
	}
	if now.Sub(c.emptySince) < period {
		c.Blocker = meanwhile
	}
}

// CheckOf returns the answer to a transition. If there is none, it returns one that says so.
func CheckOf(checks []DrainCheck, t *Transition) DrainCheck {
	for _, check := range checks {
		if check.TransitionID == t.ID {
			return check
		}
	}
	return DrainCheck{TransitionID: t.ID, Blocker: t.ErrChecking()}
}

// continueOrBegin returns a transition with the ID of before, or a new ID if before is nil, and its DrainCheck's blocker.
func (s *State) continueOrBegin(before *Transition, reason Reason) *Transition {
	t := &Transition{Reason: reason}
	if before != nil {
		t.ID = before.ID
	} else {
		s.lastTransitionID++
		t.ID = s.lastTransitionID
	}
	t.Blocker = CheckOf(s.DrainChecks, t).Blocker
	return t
}

func (s *State) computeChange(last *State) *Transition {
	var reason Reason
	switch {
	case !s.HasWork() || !s.HasSpec() || s.Takeover.Blocker() != nil:
		return nil
	case s.ChangesWorkload():
		reason = ChangeWorkload
	case s.Spec.API != s.ActiveAPI && s.Spec.API != v1alpha1.APINone:
		reason = ChangeAPI
	default:
		return nil
	}
	before := last.Change
	if last.Spec != s.Spec {
		before = nil
	}
	t := s.continueOrBegin(before, reason)
	// A holder may have come since the DrainCheck.
	t.Blocker = cmp.Or(t.Blocker, WaitingFor(HoldersOfOtherAPI(s.Holders, s.Spec.API)), s.SwitchError)
	return t
}

func (s *State) computeWithdrawal(last *State) *Transition {
	if s.Spec.Withdrawal == "" {
		return nil
	}
	before := last.Withdrawal
	wasOurs, isOurs := last.Takeover.Blocker() == nil, s.Takeover.Blocker() == nil
	if wasOurs != isOurs {
		before = nil // The vendor's plugin may serve holders that an earlier DrainCheck did not count.
	}
	t := s.continueOrBegin(before, Withdraw)
	t.Blocker = cmp.Or(s.Takeover.Blocker(), WaitingForAll(s.Holders, s.LostRecords), t.Blocker)
	devicesAreMoving := s.AwaitsScan() || s.IsBinding()
	if t.Blocker == nil && devicesAreMoving {
		t.Blocker = errors.New("waiting for the NPUs to be bound") // An uninstall would leave a device with no driver.
	}
	return t
}

// IsChoosingFirstAPI reports whether a node that has never had an API is only waiting for its first DrainCheck.
func (s *State) IsChoosingFirstAPI() bool {
	return s.ActiveAPI == "" && s.Change != nil && errors.Is(s.Change.Blocker, errCheckingChange)
}

// CountsResource reports whether the pods with a resource in their limits count as the node's holders. On a node for
// containers, that leaves out what another plugin gives to virtual machines from the chips that an administrator has bound for it.
func (s *State) CountsResource(name string) bool {
	if s.Workload.ForVMs || s.ChangesWorkload() {
		return rbln.IsResource(name)
	}
	return rbln.IsContainerResource(name)
}

// HoldersOfOtherAPI names the holders that keep a node from offering this API.
func HoldersOfOtherAPI(records []ledger.Record, api v1alpha1.API) (names []string) {
	kinds := []v1alpha1.HolderKind{v1alpha1.HolderClaim}
	if api == v1alpha1.APIDRA {
		kinds = []v1alpha1.HolderKind{v1alpha1.HolderPod, v1alpha1.HolderVM}
	}
	for _, record := range records {
		if slices.Contains(kinds, record.Kind) && len(record.ExclusiveDevices()) > 0 {
			names = append(names, record.String())
		}
	}
	return names
}

// WaitingForAll returns an error that names the holders and the lost records, or nil if there are none.
func WaitingForAll(holders []ledger.Record, lostRecords []string) error {
	var names []string
	for _, holder := range holders {
		names = append(names, holder.String())
	}
	for _, id := range lostRecords {
		names = append(names, "the lost ledger record "+id)
	}
	return WaitingFor(names)
}

// WaitingFor returns an error that lists the names, or nil if there are none.
func WaitingFor(names []string) error {
	if len(names) == 0 {
		return nil
	}
	return errors.New("waiting for " + strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", "))
}
