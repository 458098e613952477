// Package nodestate decides what a node publishes. [Compute] turns what the agent has gathered into a [State]:
// the devices to offer, the API in use, what a transition waits for, and the node's conditions.
// The package does no I/O and takes no locks.
package nodestate

import (
	"cmp"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

var (
	// ErrRuntimeUnchecked is the RuntimeError until the first check of the container runtime has ended.
	ErrRuntimeUnchecked = errors.New("the container runtime has not been checked yet")
	// ErrVendorUnchecked is the VendorPlugin of a new node until its pods have been listed.
	ErrVendorUnchecked = errors.New("checking that no plugin of the vendor's runs here")
)

// Inputs are all that a State depends on. Compute changes nothing that they refer to.
type Inputs struct {
	Now time.Time
	// Spec and Generation are those of the node's RBLNNode, and NodeUID is that of its Node.
	Spec       v1alpha1.RBLNNodeSpec
	Generation int64
	NodeUID    types.UID

	OS       v1alpha1.NodeOS
	Driver   v1alpha1.NodeDriver
	Snapshot inventory.Snapshot
	Verdicts map[npu.Address]health.Verdict

	// Holders has the ledger's records, and a stand-in without an ID for each foreign user.
	Holders []ledger.Record
	// Bookings has the pod for which the kubelet keeps each of the device plugin's devices.
	Bookings map[npu.Address]types.NamespacedName
	// IdleSince has the held devices that do no work.
	IdleSince map[npu.Address]time.Time
	// ForeignUsersKnown says that the first search for foreign users has ended.
	ForeignUsersKnown bool
	// LostRecords has the IDs of the holders whose records cannot be read.
	LostRecords []string
	// HeldVFs maps each virtual function that has a holder to its chip.
	HeldVFs map[npu.Address]npu.Address
	// LastOffer has the chips that the device plugin last offered to new pods, also under an earlier agent.
	LastOffer npu.Set

	// Problems are what the last repair could not mend.
	Problems []error
	// LibrariesError says why containers cannot be given the driver's files.
	LibrariesError error
	// StateDirError says why no new holder can be recorded.
	StateDirError error
	// RuntimeError says why the container runtime would not give containers their devices.
	RuntimeError error

	Takeover TakeoverStatus
	// ActiveAPI and Workload are those whose holders the node may have. The Spec may ask for others.
	ActiveAPI    v1alpha1.API
	Workload     Workload
	BindFailures BindFailures
	// DrainChecks are the last answers to whether the node is empty enough for its transitions.
	DrainChecks []DrainCheck
	// SwitchError says why the agent has just failed to switch a drained node to the Spec's API or workload.
	SwitchError error
	// UnloadPermitted says that the driver pod may unload the module at any moment.
	UnloadPermitted bool
}

// HasSpec reports whether the controller has written the spec.
func (in *Inputs) HasSpec() bool { return in.Spec.API != "" }

// HasWork reports whether the node has any NPU or holder.
func (in *Inputs) HasWork() bool {
	return len(in.Snapshot.Devices)+len(in.Holders)+len(in.LostRecords) > 0
}

// TakeoverStatus says how far the node is from being ours. The zero value means that it is ours.
type TakeoverStatus struct {
	// VendorPlugin says why a plugin of the vendor's may be running.
	VendorPlugin error
	// Pending says why that plugin's holders may not all be in the ledger.
	Pending error
	// LedgerOutdated says that the plugin may have changed what the ledger has from an earlier takeover.
	LedgerOutdated bool
}

// Blocker says why the node must offer nothing yet, or returns nil.
func (t TakeoverStatus) Blocker() error { return cmp.Or(t.VendorPlugin, t.Pending) }

// VendorPluginFound reports whether a plugin of the vendor's has been seen, and is not just suspected.
func (t TakeoverStatus) VendorPluginFound() bool {
	return t.VendorPlugin != nil && !errors.Is(t.VendorPlugin, ErrVendorUnchecked)
}

// State is the node at one moment. The status, the probes and the metrics are made from it.
// Once the agent has shared a State, nothing changes it.
type State struct {
	Inputs
	Devices []DeviceStatus
	// API is the API that offers devices now, or APINone.
	API v1alpha1.API
	// Change and Withdrawal are the transitions under way. Either may be nil.
	Change, Withdrawal *Transition
	// WantedPermit is the driver whose pod should be permitted to unload the module, or empty.
	WantedPermit string
	// Publication is the only field that Compute leaves empty. The agent sets it when it has published the devices.
	Publication Publication

	// outOfService has the devices that the out-of-service list names.
	outOfService npu.Set
	// annotationError names the entries of the out-of-service list that match no device.
	annotationError  error
	lastTransitionID uint64
}

// Compute returns the node's state. last is the state before, or nil for the first.
func Compute(last *State, in Inputs) *State {
	if last == nil {
		last = &State{}
	}
	s := &State{Inputs: in, API: v1alpha1.APINone, lastTransitionID: last.lastTransitionID}
	s.assessDevices()
	s.labelDevices(last)
	s.Change = s.computeChange(last)
	s.Withdrawal = s.computeWithdrawal(last)
	if s.mayUnload() {
		s.WantedPermit = s.Spec.PermittedDriver
	}
	if s.mayOffer() {
		s.API = s.ActiveAPI
	}
	return s
}

func (s *State) mayOffer() bool {
	isOurs := s.HasWork() && s.Takeover.Blocker() == nil
	followsSpec := s.HasSpec() && s.Spec.API == s.ActiveAPI
	inTransition := s.Change != nil || s.Withdrawal != nil || s.AwaitsScan()
	return isOurs && followsSpec && !inTransition && !s.UnloadPermitted
}

// mayUnload is true only on a node that is withdrawn and empty, and never for a driver that was installed on the host.
func (s *State) mayUnload() bool {
	isInTheWay := s.Driver.ID != s.Spec.PermittedDriver || s.Driver.NeedsReload
	return s.Withdrawal.IsDrained() && isInTheWay && s.Driver.Source != v1alpha1.DriverFromHost
}
