package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The agent stands by while one of the vendor's plugins runs. Then it adopts what they have handed
// out, and only then offers anything. On a node with no trace of them it does neither.

// tracesFile lists the traces of the vendor's plugins whose holders have been adopted. With it a later
// agent need not ask the API server before it serves.
const tracesFile = "vendor-traces"

// takeover is how far the node is from being ours. It is shared: do not change it.
type takeover struct {
	// rival says why a plugin of the vendor's may be running.
	rival error
	// pending says why its holders may not all be in the ledger.
	pending error
	// outdated says that it may have changed what the ledger has from an earlier takeover.
	outdated bool
	// checked is when a pass first found nothing amiss, and stuck when the last one failed.
	checked, stuck time.Time
}

var (
	errRivalUnchecked = errors.New("checking that no plugin of the vendor's runs here")
	errAdopting       = errors.New("looking for the pods that they started")
)

func (t *takeover) blocker() error { return cmp.Or(t.rival, t.pending) }

// resumeTakeover goes by the node's files and sockets, so that it can run before any loop does.
func (a *agent) resumeTakeover(ctx context.Context) {
	a.isNew = a.activeAPI == "" && len(a.preparer.Records())+len(a.preparer.LostRecords()) == 0
	data, err := os.ReadFile(filepath.Join(a.StateDir, tracesFile))
	t, known := &takeover{rival: a.findRival(ctx)}, strings.Split(string(data), "\n")
	unknown := func(trace string) bool { return !slices.Contains(known, trace) }
	unrecorded := func(claim string) bool {
		_, recorded := a.preparer.Record(claim)
		return !recorded
	}
	if isRival(t.rival) || a.isNew && a.dra.HasServed() || slices.ContainsFunc(a.vendorTraces(), unknown) || slices.ContainsFunc(cdi.VendorClaims(a.CDIDir), unrecorded) {
		t.pending, t.outdated = errAdopting, true
	}
	a.vendorWasHere = err == nil || t.pending != nil
	a.keepDriverRoot(ctx)
	a.takeover.Store(t)
}

func isRival(err error) bool { return err != nil && !errors.Is(err, errRivalUnchecked) }

func (a *agent) vendorTraces() []string {
	traces := a.devicePlugin.VendorTraces()
	if at, ran := a.dra.VendorRan(); ran {
		traces = append(traces, at.UTC().Format(time.RFC3339Nano))
	}
	return traces
}

// takeOver has a loop of its own, since it asks the API server.
func (a *agent) takeOver(ctx context.Context) {
	last := a.takeover.Load()
	next := takeover{rival: a.findRival(ctx), pending: last.pending, outdated: last.outdated}
	if isRival(next.rival) {
		next.pending, next.outdated, a.vendorWasHere = errAdopting, true, true
	}
	if next.pending == nil && slices.ContainsFunc(a.pods.List(), isVendorsDriver) && a.module.State().ID != "" {
		next.pending, a.vendorWasHere = errAdopting, true // the module is no longer the one that our pod loaded
	}
	a.keepDriverRoot(ctx)
	if last.rival == nil && next.rival == nil && next.pending != nil {
		next = a.adopt(ctx, *last)
	}
	if ctx.Err() != nil {
		return
	}
	if a.vendorWasHere && last.blocker() == nil && next.blocker() == nil {
		if err := a.dra.DropVendorCheckpoint(); err != nil {
			klog.FromContext(ctx).V(1).Info("Cannot remove the vendor's checkpoint", "reason", err.Error())
		}
	}
	a.takeover.Store(&next)
	if fmt.Sprint(next.blocker()) == fmt.Sprint(last.blocker()) && next.outdated == last.outdated {
		return
	}
	if next.pending != nil || last.pending != nil {
		klog.FromContext(ctx).Info("Taking over from the vendor's plugins", "done", next.blocker() == nil, "waitingFor", next.blocker())
	}
	a.syncDue.Send()
	a.repairDue.Send()
	a.takeoverDue.Send()
}

// adopt makes one pass. It is the last only if another found nothing amiss a moment before, with the
// vendor's slice gone: the scheduler and the kubelet may still have been writing down what they gave out.
func (a *agent) adopt(ctx context.Context, last takeover) takeover {
	if time.Since(last.stuck) < a.Timeouts.AdoptionRetry {
		return last // it may stay for days, and a pass lists all the cluster's claims
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	began, traces, withdrawn := time.Now(), a.vendorTraces(), !a.dra.HasServed() || a.dra.Withdrawn()
	bound, err := a.pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return takeover{pending: err, outdated: last.outdated}
	}
	if rival := vendorPod(bound); rival != nil {
		return takeover{rival: rival, pending: errAdopting, outdated: true}
	}
	if slices.ContainsFunc(bound, isVendorsDriver) {
		if err := a.module.Forget(a.ValidationsDir); err != nil {
			return takeover{pending: err, outdated: last.outdated}
		}
	}
	err = errors.Join(a.devicePlugin.Adopt(withLogger(ctx, a.Loggers.DevicePlugin), bound), a.dra.Adopt(withLogger(ctx, a.Loggers.DRA)))
	if errors.Is(err, prepare.ErrUnchecked) {
		return takeover{pending: err, outdated: last.outdated, stuck: time.Now()}
	} else if err != nil {
		return takeover{pending: fmt.Errorf("waiting for what cannot be adopted to end: %w", err), stuck: time.Now()}
	}
	switch settle := a.Timeouts.Binding; {
	case !withdrawn:
		return takeover{pending: errors.New("waiting for their ResourceSlice to go")}
	case last.checked.IsZero():
		time.AfterFunc(settle, a.takeoverDue.Send)
		return takeover{pending: errAdopting, checked: began}
	case began.Sub(last.checked) < settle:
		return last
	}
	// Without the file the next agent only looks again.
	_ = keepFile(filepath.Join(a.StateDir, tracesFile), strings.Join(traces, "\n"), true)
	return takeover{}
}

// keepDriverRoot has the root that the vendor's driver pod published serve also after that pod has gone.
func (a *agent) keepDriverRoot(ctx context.Context) {
	if !a.vendorWasHere {
		return
	}
	if err := keepFile(filepath.Join(a.ValidationsDir, filepath.Base(rbln.DriverAdoptedMarker)), "", a.module.IsInherited()); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot mark the vendor's driver root", "reason", err.Error())
	}
}

// inheritAPI makes the API that the adopted holders use the active one, whatever the spec asks for.
// If they use both, claims are served under either.
func (a *agent) inheritAPI(ctx context.Context, holders []ledger.Record) {
	api := a.activeAPI
	for _, holder := range holders {
		if holder.Adopted() && holder.FromDevicePlugin() {
			api = v1alpha1.APIDevicePlugin
		} else if holder.Adopted() && api == "" {
			api = v1alpha1.APIDRA
		}
	}
	if api != a.activeAPI {
		_ = a.takeUp(ctx, api) // the ledger tells the next agent too
		a.activeAPI = api
	}
}

// unlessOutdated skips a loop's step that would act on the ledger, from when a plugin of the vendor's
// runs until a pass has looked at what it did.
func (a *agent) unlessOutdated(step func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if !a.takeover.Load().outdated {
			step(ctx)
		}
	}
}
