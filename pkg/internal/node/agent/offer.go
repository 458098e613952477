package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
)

// sync works out what the node can offer, and hands that to the API in use. It waits for nothing.
func (a *agent) sync(ctx context.Context) {
	// These two before the holders, or those might lack the last ones found.
	surveyed, takeover := a.preparer.ForeignUsersKnown(), a.takeover.Load()
	snapshot, holders := a.inventory.Snapshot(), a.preparer.Holders()
	v := &State{Now: time.Now(), Snapshot: snapshot, Holders: holders, Problems: a.preparer.Problems(), API: v1alpha1.APINone, Takeover: takeover}
	_, v.LibrariesError = a.preparer.Injector.Libraries(snapshot)
	a.vfParents.note(snapshot.Devices)
	v.StateDirError, v.HeldVFs = a.stateDir.err(), a.vfParents.held(holders)
	last := a.state.Load()
	if last != nil {
		v.Spec, v.Generation, v.NodeUID = last.Spec, last.Generation, last.NodeUID // while the RBLNNode is being recreated
	}
	if node := a.node.get(); node != nil {
		v.Spec, v.Generation = node.Spec, node.Generation
		for _, owner := range node.OwnerReferences {
			v.NodeUID = owner.UID
		}
	}
	if takeover.blocker() != nil { // the node may have holders that these did not count
		a.vacancy.Store(nil)
		a.drain.Store(nil)
	}
	if takeover.rival == nil {
		a.inheritAPI(ctx, holders)
	}
	v.OS, v.Driver, v.RuntimeError, v.ActiveAPI = a.os, a.module.State(), a.runtimeError(v), a.activeAPI
	v.Workload, v.BindFailures = a.binding.workload.Load(), a.binding.lastFailures()
	if snapshot.SMIPaused || v.AwaitsScan() || last != nil && last.Snapshot.Passthrough != snapshot.Passthrough {
		a.health.Forget()
	}
	v.assess(a.health.Update(v.Now, snapshot.Devices, ledger.HeldBy(holders)))
	v.label(last)
	a.announceHealth(withLogger(ctx, a.Loggers.Discovery), last, v)

	hasWork := len(snapshot.Devices)+len(holders)+len(a.preparer.LostRecords()) > 0
	if hasWork {
		a.watchPods.Do(func() { a.spawn(func() { a.watch(ctx) }) })
	}
	if hasWork && takeover.blocker() == nil {
		if wanted := v.Spec.API; v.ChangesWorkload() || wanted != a.activeAPI && wanted != "" && wanted != v1alpha1.APINone {
			v.changing = a.changeOver(ctx, last, v)
		}
		if v.Spec.API == a.activeAPI && a.activeAPI != "" && v.changing == nil && !v.AwaitsScan() {
			v.API = a.activeAPI
		}
	}
	v.ActiveAPI = a.activeAPI
	a.withdraw(last, v)
	a.fence(ctx, v)
	if takeover.rival != nil {
		a.standBy()
	} else {
		a.offerDRA(ctx, v, surveyed)
		a.offerDevicePlugin(v, surveyed)
	}
	a.updateLastOffer(ctx, v, surveyed)

	a.state.Store(v)
	if v.changing != nil && v.changeBegan.Equal(v.Now) {
		a.collectDue.Send()
	}
	if last == nil || last.Validation() != v.Validation() || last.Takeover.rival != nil && takeover.rival == nil {
		a.validateDue.Send()
	}
	if v.IsBinding() {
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

func (a *agent) offerDRA(ctx context.Context, v *State, surveyed bool) {
	a.dra.SetHealth(v.selectDevices(func(DeviceStatus) bool { return true }))
	switch {
	case v.API == v1alpha1.APIDRA:
		// Until the runtime and other users of the devices are known, the last agent's slice is the better one.
		if surveyed && !errors.Is(v.RuntimeError, errRuntimeUnchecked) {
			a.dra.Publish(v.selectDevices(func(d DeviceStatus) bool { return d.Withheld == "" && !d.adopted }), v.NodeUID)
		}
		v.apiError, v.apiSummary = a.dra.Ready(), a.dra.Summary()
		if v.Workload.ForVMs {
			v.apiSummary = "For virtual machines, " + v.apiSummary
		}
		v.remembered = a.devicePlugin.Forgotten()
	case v.HasSpec() || v.Takeover.pending != nil:
		a.dra.Withdraw()
	}
	// Pods with claims cannot terminate without the plugin, so a node that has ever used it keeps
	// serving it, whatever the spec says and even with no API server.
	if (v.API == v1alpha1.APIDRA || a.dra.HasServed()) && a.servesDRA.CompareAndSwap(false, true) {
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

func (a *agent) offerDevicePlugin(v *State, surveyed bool) {
	found := a.vacancy.Load()
	retiring := v.changing != nil && found != nil && found.began.Equal(v.changeBegan) && found.blocker == nil
	switch {
	case v.ActiveAPI != v1alpha1.APIDevicePlugin || retiring || v.AwaitsScan():
	case v.API == v1alpha1.APIDevicePlugin:
		a.devicePlugin.Publish(v.forDevicePlugin(func(d DeviceStatus) bool {
			checked := surveyed || d.Held || a.lastOffer.Has(d.Address)
			return checked && d.Withheld == ""
		}))
		v.apiError, v.apiSummary = a.devicePlugin.Ready(), "NPUs are offered through the device plugin"
		if v.apiError == nil && !surveyed {
			v.apiError = errNotSurveyed
		}
		if v.Workload.ForVMs {
			v.apiSummary = "NPUs are offered to virtual machines through the sandbox device plugin"
		}
	case !v.HasSpec() || v.Takeover.pending != nil:
		// After a reboot the kubelet fails the pods whose devices it is not told of at once.
		// The free ones can wait for the spec, which may keep them from new pods.
		a.devicePlugin.Publish(v.forDevicePlugin(func(d DeviceStatus) bool { return d.Held }))
	default:
		a.devicePlugin.Publish(v.forDevicePlugin(func(DeviceStatus) bool { return false }))
	}
}
