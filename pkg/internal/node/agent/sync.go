package agent

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/node/takeover"
)

// sync gathers the inputs, computes the node's state and applies it. It waits for neither hardware nor the network.
// Switching over and changing the permit alter the inputs, so the state is computed again after each.
func (a *agent) sync(ctx context.Context) {
	last := a.state.Load()
	in := a.gatherInputs(ctx, last)
	state := nodestate.Compute(last, in)
	if state.Change.IsDrained() {
		in.SwitchError = a.switchOver(ctx, state)
		in.ActiveAPI, in.Workload, in.BindFailures = a.activeAPI, *a.binding.workload.Load(), a.binding.lastFailures()
		state = nodestate.Compute(last, in)
	}
	if permitted := a.syncUnloadPermit(ctx, state.WantedPermit); permitted != in.UnloadPermitted {
		in.UnloadPermitted = permitted
		state = nodestate.Compute(last, in)
	}

	a.announceHealth(withLogger(ctx, a.Loggers.Discovery), last, state)
	if state.HasWork() {
		a.watchPods.Do(func() { a.spawn(func() { a.watch(ctx) }) })
	}
	state.Publication = a.publish(ctx, state)
	a.updateLastOffer(ctx, state)
	a.state.Store(state)
	a.wakeWorkers(last, state)
}

func (a *agent) gatherInputs(ctx context.Context, last *nodestate.State) nodestate.Inputs {
	in := nodestate.Inputs{Now: time.Now(), OS: a.os}
	// Read both "finished" flags before listing the holders. In the other order we could see that a search has
	// finished with a list from before that search, and publish a device that is in use.
	in.ForeignUsersKnown, in.Takeover = a.preparer.ForeignUsersKnown(), a.takeover.Status()
	in.Snapshot, in.Holders = a.inventory.Snapshot(), a.preparer.Holders()
	in.LostRecords, in.Problems = a.preparer.LostRecords(), a.preparer.Problems()
	_, in.LibrariesError = a.preparer.Injector.Libraries(in.Snapshot)
	in.IdleSince, in.Bookings = a.idleSince(in.Holders), a.lastBookings()
	a.vfParents.note(in.Snapshot.Devices)
	in.HeldVFs, in.StateDirError = a.vfParents.held(in.Holders), a.stateDir.err()

	if last != nil { // The last spec stands while the RBLNNode is being recreated.
		in.Spec, in.Generation, in.NodeUID, in.UnloadPermitted = last.Spec, last.Generation, last.NodeUID, last.UnloadPermitted
	}
	if rblnNode := a.node.get(); rblnNode != nil {
		in.Spec, in.Generation = rblnNode.Spec, rblnNode.Generation
		for _, owner := range rblnNode.OwnerReferences {
			in.NodeUID = owner.UID
		}
	}

	if api := takeover.InheritedAPI(a.activeAPI, in.Holders); api != a.activeAPI && in.Takeover.VendorPlugin == nil {
		_ = a.activateAPI(ctx, api) // If the file cannot be written, the ledger tells the next agent.
		a.activeAPI = api
	}
	in.ActiveAPI, in.LastOffer, in.DrainChecks = a.activeAPI, a.lastOffer, a.lastDrainChecks()
	in.Driver, in.RuntimeError = a.module.State(), a.runtimeError(in.Spec.API)
	in.Workload, in.BindFailures = *a.binding.workload.Load(), a.binding.lastFailures()

	// Devices that we take from their driver on purpose have no fault to remember.
	changedWorkload := last != nil && last.Snapshot.Passthrough != in.Snapshot.Passthrough
	if in.Snapshot.SMIPaused || in.AwaitsScan() || changedWorkload {
		a.health.Forget()
	}
	in.Verdicts = a.health.Update(in.Now, in.Snapshot.Devices, ledger.HeldBy(in.Holders))
	return in
}

// syncUnloadPermit lets the pod of one driver unload the module, or no pod if driver is empty. It reports whether
// a permit is out. The gate is paused for as long as one is.
func (a *agent) syncUnloadPermit(ctx context.Context, driver string) bool {
	if driver != "" && !a.preparer.Gate.Pause() {
		driver = ""
	}
	before := a.module.Permitted()
	if err := a.module.Permit(driver); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot change the permit to unload yet", "reason", err.Error())
	}
	after := a.module.Permitted()
	if after != before {
		klog.FromContext(ctx).Info("Changed the permit to unload the module", "driver", after)
	}
	if after == "" && a.preparer.Gate.Resume() {
		a.repairDue.Send()
	}
	return after != ""
}

// wakeWorkers wakes the loops for which the new state has work.
func (a *agent) wakeWorkers(last, state *nodestate.State) {
	isFirst := last == nil
	if isFirst {
		last = &nodestate.State{}
	}
	beganChange := state.Change != nil && !state.Change.IsSameAs(last.Change)
	beganWithdrawal := state.Withdrawal != nil && !state.Withdrawal.IsSameAs(last.Withdrawal)
	if beganChange || beganWithdrawal {
		a.collectDue.Send()
	}
	vendorHasGone := last.Takeover.VendorPlugin != nil && state.Takeover.VendorPlugin == nil
	if isFirst || vendorHasGone || last.Validation() != state.Validation() {
		a.validateDue.Send()
	}
	if state.IsBinding() {
		a.bindDue.Send()
	}
	a.reportDue.Send()
}

// watch follows the node's pods. A node may have none, so no event need mark the end of the first list.
func (a *agent) watch(ctx context.Context) {
	a.spawn(func() {
		synced := func(context.Context) (bool, error) { return a.pods.Synced(), nil }
		if wait.PollUntilContextCancel(ctx, a.ScanInterval/10, true, synced) == nil {
			a.takeoverDue.Send()
		}
	})
	a.pods.Run(ctx)
}
