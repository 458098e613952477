package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
)

// offer works out what the node can offer, and hands that to the API in use. It waits for nothing.
func (a *agent) offer(ctx context.Context) {
	// These two before the holders, or those might lack the last ones found.
	surveyed, takeover := a.custody.Surveyed(), a.takeover.Load()
	snapshot, holders := a.inventory.Snapshot(), a.custody.Holders()
	v := &view{at: time.Now(), snapshot: snapshot, holders: holders, problems: a.custody.Problems(), api: v1alpha1.APINone, takeover: takeover}
	_, v.filesError = a.custody.Libraries(snapshot)
	a.vfParents.note(snapshot.Devices)
	v.stateDirError, v.heldVFs = a.stateDir.err(), a.vfParents.held(holders)
	last := a.view.Load()
	if last != nil {
		v.spec, v.generation, v.nodeUID = last.spec, last.generation, last.nodeUID // while the RBLNNode is being recreated
	}
	if node := a.node.get(); node != nil {
		v.spec, v.generation = node.Spec, node.Generation
		for _, owner := range node.OwnerReferences {
			v.nodeUID = owner.UID
		}
	}
	if takeover.blocker() != nil { // the node may have holders that these did not count
		a.vacancy.Store(nil)
		a.drain.Store(nil)
	}
	if takeover.rival == nil {
		a.inheritAPI(ctx, holders)
	}
	v.os, v.driver, v.runtimeError, v.active = a.os, a.module.State(), a.runtimeError(v), a.active
	v.workload, v.obstructions = a.binding.workload.Load(), a.binding.obstructed()
	if snapshot.SMIPaused || v.outdated() || last != nil && last.snapshot.Passthrough != snapshot.Passthrough {
		a.health.Forget()
	}
	v.assess(a.health.Judge(v.at, snapshot.Devices, ledger.HeldBy(holders)))
	v.label(last)
	a.announceHealth(withLogger(ctx, a.Loggers.Discovery), last, v)

	hasWork := len(snapshot.Devices)+len(holders)+len(a.custody.Doubts()) > 0
	if hasWork {
		a.watchPods.Do(func() { a.spawn(func() { a.watch(ctx) }) })
	}
	if hasWork && takeover.blocker() == nil {
		if wanted := v.spec.API; v.changesWorkload() || wanted != a.active && wanted != "" && wanted != v1alpha1.APINone {
			v.changing = a.changeOver(ctx, last, v)
		}
		if v.spec.API == a.active && a.active != "" && v.changing == nil && !v.outdated() {
			v.api = a.active
		}
	}
	v.active = a.active
	a.withdraw(last, v)
	a.fence(ctx, v)
	if takeover.rival != nil {
		a.standBy()
	} else {
		a.offerDRA(ctx, v, surveyed)
		a.offerDevicePlugin(v, surveyed)
	}
	a.updateLastOffer(ctx, v, surveyed)

	a.view.Store(v)
	if v.changing != nil && v.changeBegan.Equal(v.at) {
		a.auditDue.Send()
	}
	if last == nil || last.validation() != v.validation() || last.takeover.rival != nil && takeover.rival == nil {
		a.validateDue.Send()
	}
	if v.isBinding() {
		a.bindDue.Send()
	}
	a.reportDue.Send()
}

// watch follows the node's pods. A node may have none, so no event need mark the end of the first list.
func (a *agent) watch(ctx context.Context) {
	a.spawn(func() {
		if wait.PollUntilContextCancel(ctx, a.ScanInterval/10, true, func(context.Context) (bool, error) { return a.pods.Synced(), nil }) == nil {
			a.takeoverDue.Send()
		}
	})
	a.pods.Run(ctx)
}

func (a *agent) offerDRA(ctx context.Context, v *view, surveyed bool) {
	a.dra.SetHealth(v.selectDevices(func(assessed) bool { return true }))
	switch {
	case v.api == v1alpha1.APIDRA:
		// Until the runtime and other users of the devices are known, the last agent's slice is the better one.
		if surveyed && !errors.Is(v.runtimeError, errRuntimeUnchecked) {
			a.dra.Offer(v.selectDevices(func(d assessed) bool { return d.withheld == "" && !d.adopted }), v.nodeUID)
		}
		v.apiError, v.apiSummary = a.dra.Ready(), a.dra.Summary()
		if v.workload.ForVMs {
			v.apiSummary = "For virtual machines, " + v.apiSummary
		}
		v.remembered = a.devicePlugin.Forgotten()
	case v.instructed() || v.takeover.pending != nil:
		a.dra.Withdraw()
	}
	// Pods with claims cannot terminate without the plugin, so a node that has ever used it keeps
	// serving it, whatever the spec says and even with no API server.
	if (v.api == v1alpha1.APIDRA || a.dra.HasServed()) && a.servesDRA.CompareAndSwap(false, true) {
		ctx, a.stopDRA = context.WithCancel(ctx)
		a.tasks.Go(func() error {
			defer a.servesDRA.Store(false)
			return a.dra.Run(withLogger(ctx, a.Loggers.DRA))
		})
	}
}

// standBy leaves the kubelet and the slice to the vendor's plugins.
func (a *agent) standBy() {
	a.devicePlugin.Suspend()
	if a.stopDRA != nil {
		a.stopDRA()
	}
}

func (a *agent) offerDevicePlugin(v *view, surveyed bool) {
	found := a.vacancy.Load()
	retiring := v.changing != nil && found != nil && found.began.Equal(v.changeBegan) && found.blocker == nil
	switch {
	case v.active != v1alpha1.APIDevicePlugin || retiring || v.outdated():
	case v.api == v1alpha1.APIDevicePlugin:
		a.devicePlugin.Offer(v.forDevicePlugin(func(d assessed) bool {
			checked := surveyed || d.held || a.lastOffer.Has(d.Address)
			return checked && d.withheld == ""
		}))
		v.apiError, v.apiSummary = a.devicePlugin.Ready(), "NPUs are offered through the device plugin"
		if v.apiError == nil && !surveyed {
			v.apiError = errNotSurveyed
		}
		if v.workload.ForVMs {
			v.apiSummary = "NPUs are offered to virtual machines through the sandbox device plugin"
		}
	case !v.instructed() || v.takeover.pending != nil:
		// After a reboot the kubelet fails the pods whose devices it is not told of at once.
		// The free ones can wait for the spec, which may keep them from new pods.
		a.devicePlugin.Offer(v.forDevicePlugin(func(d assessed) bool { return d.held }))
	default:
		a.devicePlugin.Offer(v.forDevicePlugin(func(assessed) bool { return false }))
	}
}
