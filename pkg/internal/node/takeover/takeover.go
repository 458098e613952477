package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/dra"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/module"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// artifactsFile lists what the vendor's plugins have left on the node, once their holders have been adopted.
	// With this file a later agent need not ask the API server before it serves.
	artifactsFile = "vendor-traces"
	// adoptionTimeout ends a pass that an unreachable API server has left hanging.
	adoptionTimeout = time.Minute
)

var errAdopting = errors.New("looking for the pods that they started")

// Config is what a takeover needs of the agent.
type Config struct {
	DriverName                                                  string
	StateDir, DevicePluginsDir, PodResourcesDir, ValidationsDir string
	Timeouts                                                    timeouts.Timeouts

	Module    module.Module
	Inventory *inventory.Inventory
	Preparer  *prepare.Manager
	Pods      *kubelet.PodWatcher
	Specs     *Specs
	// DRAContext and DevicePluginContext add that plugin's logger to a context.
	DRAContext, DevicePluginContext func(context.Context) context.Context
	// ServesDRA reports whether our own DRA plugin may have the sockets that the vendor's also uses.
	ServesDRA func() bool
	// Changed is called when Status has a new answer, and StepAgain when Step should soon be called again.
	Changed, StepAgain func()
}

// Takeover follows one node. One goroutine at a time may call Start and Step. The other methods are safe for concurrent use.
type Takeover struct {
	Config
	// DRA and DevicePlugin have the Takeover as their Adopter, so they are set after New and before Start.
	DRA          *dra.Plugin
	DevicePlugin *deviceplugin.Plugin

	aliases  *aliasStore
	progress atomic.Pointer[progress]
	// isNew says that no agent has served the node before.
	isNew, vendorWasHere bool
	// cleanedUp says that nothing is left of the last takeover, so that a Step only watches for the vendor's return.
	cleanedUp bool
}

// New reads the aliases that the last agent left.
func New(config Config) *Takeover {
	t := &Takeover{Config: config, aliases: openAliases(config.StateDir, config.Preparer.Records())}
	t.aliases.table = t.recoverAliases(t.aliases.table)
	return t
}

type progress struct {
	nodestate.TakeoverStatus
	// settling follows the passes that have found nothing amiss. failedAt is when the last pass failed.
	settling nodestate.DrainCheck
	failedAt time.Time
}

func pendingOn(err error, ledgerOutdated bool) progress {
	return progress{TakeoverStatus: nodestate.TakeoverStatus{Pending: err, LedgerOutdated: ledgerOutdated}}
}

// Status says how far the node is from being ours. Call Start first.
func (t *Takeover) Status() nodestate.TakeoverStatus { return t.progress.Load().TakeoverStatus }

// Start sets the first status. It goes by the node's files and sockets, so it needs no API server.
func (t *Takeover) Start(ctx context.Context, activeAPI v1alpha1.API) {
	t.isNew = activeAPI == "" && len(t.Preparer.Records())+len(t.Preparer.LostRecords()) == 0
	data, err := os.ReadFile(filepath.Join(t.StateDir, artifactsFile))
	known := strings.Split(string(data), "\n")
	isUnknown := func(artifact string) bool { return !slices.Contains(known, artifact) }
	isUnrecorded := func(claim string) bool {
		_, recorded := t.Preparer.Record(claim)
		return !recorded
	}

	var first progress
	first.VendorPlugin = t.findVendorPlugin(ctx)
	servedByAnother := t.isNew && t.DRA.HasServed()
	leftSomething := slices.ContainsFunc(t.vendorArtifacts(), isUnknown) ||
		slices.ContainsFunc(t.Specs.claims(), isUnrecorded)
	if first.VendorPluginFound() || servedByAnother || leftSomething {
		first.Pending, first.LedgerOutdated = errAdopting, true
	}
	t.vendorWasHere = err == nil || first.Pending != nil
	t.keepDriverRoot(ctx)
	t.progress.Store(&first)
}

// Step looks for the vendor's plugins, and goes on with the adoption once they have gone. It may wait for the API server.
func (t *Takeover) Step(ctx context.Context) {
	last := t.progress.Load()
	next := pendingOn(last.Pending, last.LedgerOutdated)
	next.VendorPlugin = t.findVendorPlugin(ctx)
	if next.VendorPluginFound() {
		next.Pending, next.LedgerOutdated, t.vendorWasHere = errAdopting, true, true
	}
	hasVendorsDriver := slices.ContainsFunc(t.Pods.List(), isVendorsDriver)
	if next.Pending == nil && hasVendorsDriver && t.Module.State().ID != "" {
		next.Pending, t.vendorWasHere = errAdopting, true // The module is no longer the one that our pod loaded.
	}
	if next.Pending != nil || hasVendorsDriver {
		t.cleanedUp = false
	}
	t.keepDriverRoot(ctx)
	if last.VendorPlugin == nil && next.VendorPlugin == nil && next.Pending != nil {
		next = t.adopt(ctx, *last)
	}
	if ctx.Err() != nil {
		return
	}
	if last.Blocker() == nil && next.Blocker() == nil {
		t.cleanUp(ctx)
	}
	t.progress.Store(&next)
	if fmt.Sprint(next.Blocker()) == fmt.Sprint(last.Blocker()) && next.LedgerOutdated == last.LedgerOutdated {
		return
	}
	if next.Pending != nil || last.Pending != nil {
		klog.FromContext(ctx).Info("Taking over from the vendor's plugins", "done", next.Blocker() == nil, "waitingFor", next.Blocker())
	}
	t.Changed()
	t.StepAgain()
}

// adopt makes one pass over what the vendor's plugins have handed out. The scheduler and the kubelet may still be writing
// that down, so the takeover ends only after two clean passes, a moment apart, with the vendor's ResourceSlice gone.
func (t *Takeover) adopt(ctx context.Context, last progress) progress {
	if time.Since(last.failedAt) < t.Timeouts.AdoptionRetry {
		return last
	}
	ctx, cancel := context.WithTimeout(ctx, adoptionTimeout)
	defer cancel()
	began, artifacts := time.Now(), t.vendorArtifacts()
	sliceIsGone := !t.DRA.HasServed() || t.DRA.Withdrawn()
	bound, err := t.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return pendingOn(err, last.LedgerOutdated)
	}
	if plugin := vendorPod(bound); plugin != nil {
		next := pendingOn(errAdopting, true)
		next.VendorPlugin = plugin
		return next
	}
	if slices.ContainsFunc(bound, isVendorsDriver) {
		if err := t.Module.Forget(t.ValidationsDir); err != nil {
			return pendingOn(err, last.LedgerOutdated)
		}
	}
	if err := errors.Join(t.adoptPods(t.DevicePluginContext(ctx), bound), t.adoptClaims(t.DRAContext(ctx))); err != nil {
		next := pendingOn(fmt.Errorf("waiting for what cannot be adopted to end: %w", err), false)
		if errors.Is(err, errUnchecked) {
			next = pendingOn(err, last.LedgerOutdated)
		}
		next.failedAt = time.Now()
		return next
	}
	if !sliceIsGone {
		return pendingOn(errors.New("waiting for their ResourceSlice to go"), false)
	}
	settling := last.settling
	if settling.Blocker == nil { // This is the first clean pass.
		time.AfterFunc(t.Timeouts.Binding, t.StepAgain)
	}
	settling.Blocker = nil
	settling.RequireStable(began, t.Timeouts.Binding, errAdopting)
	if settling.Blocker != nil {
		next := pendingOn(settling.Blocker, false)
		next.settling = settling
		return next
	}
	// If the file cannot be written, the next agent only looks again.
	_ = host.WriteOrRemove(filepath.Join(t.StateDir, artifactsFile), strings.Join(artifacts, "\n"), true)
	return progress{}
}

func (t *Takeover) vendorArtifacts() []string {
	artifacts := t.checkpointArtifacts()
	if info, err := os.Stat(t.vendorCheckpointPath()); err == nil {
		artifacts = append(artifacts, info.ModTime().UTC().Format(time.RFC3339Nano))
	}
	return artifacts
}

// cleanUp removes the vendor's checkpoint when the time has come, and notes when nothing is left to do.
func (t *Takeover) cleanUp(ctx context.Context) {
	if !t.vendorWasHere || t.cleanedUp {
		return
	}
	if err := t.dropVendorCheckpoint(); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot remove the vendor's checkpoint", "reason", err.Error())
		return
	}
	_, err := os.Stat(t.driverRootMarker())
	markerIsGone := errors.Is(err, fs.ErrNotExist) && !t.Module.IsInherited()
	t.cleanedUp = markerIsGone && !slices.ContainsFunc(t.Preparer.Records(), ledger.Record.Adopted)
}

func (t *Takeover) driverRootMarker() string {
	return filepath.Join(t.ValidationsDir, filepath.Base(rbln.DriverAdoptedMarker))
}

// keepDriverRoot marks the root that the vendor's driver pod published, so that it goes on serving after that pod has gone.
func (t *Takeover) keepDriverRoot(ctx context.Context) {
	if !t.vendorWasHere || t.cleanedUp {
		return
	}
	if err := host.WriteOrRemove(t.driverRootMarker(), "", t.Module.IsInherited()); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot mark the vendor's driver root", "reason", err.Error())
	}
}

// InheritedAPI returns the API that the adopted holders use, which must be the active one whatever the spec asks for.
// If they use both, it is the device plugin, because claims are served under either.
func InheritedAPI(active v1alpha1.API, holders []ledger.Record) v1alpha1.API {
	for _, holder := range holders {
		if holder.Adopted() && holder.FromDevicePlugin() {
			return v1alpha1.APIDevicePlugin
		}
		if holder.Adopted() && active == "" {
			active = v1alpha1.APIDRA
		}
	}
	return active
}
