package agent

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
)

// A withdrawal is the fence around a change of driver: no new holders and, once the last has gone,
// no use of the driver at all.

var errDraining = errors.New("checking that no pod has been given an NPU")

// withdraw sets what the view's withdrawal still waits for.
func (a *agent) withdraw(last, v *State) {
	if v.Spec.Withdrawal == "" {
		return
	}
	if v.withdrawnAt = v.Now; last != nil && !last.withdrawnAt.IsZero() {
		v.withdrawnAt = last.withdrawnAt
	} else {
		a.collectDue.Send()
	}
	v.API, v.draining = v1alpha1.APINone, errDraining
	if found := a.drain.Load(); found != nil && found.began.Equal(v.withdrawnAt) {
		v.draining = found.blocker
	}
	if err := cmp.Or(v.Takeover.blocker(), a.noHolders(v.Holders)); err != nil {
		v.draining = err
	} else if v.draining == nil && (v.AwaitsScan() || v.IsBinding()) {
		v.draining = errors.New("waiting for the NPUs to be bound") // an uninstall would leave one with no driver
	}
}

// noHolders names these holders, and those whose records are lost, if there are any.
func (a *agent) noHolders(known []ledger.Record) error {
	var holders []string
	for _, holder := range known {
		holders = append(holders, holder.String())
	}
	for _, id := range a.preparer.LostRecords() {
		holders = append(holders, "the lost ledger record "+id)
	}
	if len(holders) > 0 {
		return waitingFor(holders)
	}
	return nil
}

// checkDrain runs in the audit loop, since it asks the API server.
func (a *agent) checkDrain(ctx context.Context) {
	v, last := a.state.Load(), a.drain.Load()
	if v == nil || v.withdrawnAt.IsZero() || v.Takeover.blocker() != nil {
		return
	}
	found := &vacancy{began: v.withdrawnAt}
	if last != nil && last.began.Equal(v.withdrawnAt) {
		if last.blocker == nil {
			return // nothing is offered, so nothing more can come
		}
		found.since = last.since
	}
	found.blocker = a.draVacant(ctx, anyClaim)
	if found.blocker == nil && v.ActiveAPI != v1alpha1.APIDRA {
		found.blocker = a.devicePluginVacant(ctx, a.countsResource)
	}
	found.settle(a.Timeouts.Binding, errDraining)
	a.drain.Store(found)
	a.syncDue.Send()
}

// fence lets the driver pod's init step unload the module while, and only while, the controller
// permits it and the withdrawal is complete. Custody is sealed for as long as a permit is out.
func (a *agent) fence(ctx context.Context, v *State) {
	permit := v.Spec.PermittedDriver
	if v.withdrawnAt.IsZero() || v.draining != nil || v.Driver.ID == permit || v.Driver.Source == v1alpha1.DriverFromHost || permit != "" && !a.preparer.Gate.Pause() {
		permit = ""
	}
	before := a.module.Permitted()
	if err := a.module.Permit(permit); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot change the permit to unload yet", "reason", err.Error())
	}
	after := a.module.Permitted()
	if after != before {
		klog.FromContext(ctx).Info("Changed the permit to unload the module", "driver", after)
	}
	if v.UnloadPermitted = after != ""; v.UnloadPermitted {
		v.API = v1alpha1.APINone
	} else if a.preparer.Gate.Resume() {
		a.repairDue.Send()
	}
}

func (v *State) withdrawal() metav1.Condition {
	condition := metav1.Condition{Type: v1alpha1.NodeWithdrawn, Status: metav1.ConditionFalse}
	switch {
	case v.withdrawnAt.IsZero():
		condition.Reason, condition.Message = "NotAsked", "The node has not been asked to withdraw"
	case v.draining != nil:
		condition.Reason, condition.Message = "Draining", v.draining.Error()
	default:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "Withdrawn", "The node offers no NPU and has no holder"
	}
	return condition
}
