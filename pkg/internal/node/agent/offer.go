package agent

import (
	"context"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// offer works out what the node can offer, and hands that to the API in use. It waits for nothing.
func (a *agent) offer(ctx context.Context) {
	surveyed := a.custody.Surveyed()
	snapshot, holders := a.inventory.Snapshot(), a.custody.Holders()
	v := &view{at: time.Now(), snapshot: snapshot, holders: holders, problems: a.custody.Problems(), api: v1alpha1.APINone}
	_, v.filesError = a.custody.Libraries(snapshot)
	v.devices = assess(snapshot, holders, v.filesError)
	if last := a.view.Load(); last != nil {
		v.spec, v.generation, v.nodeUID = last.spec, last.generation, last.nodeUID // while the RBLNNode is being recreated
	}
	if node := a.node.get(); node != nil {
		v.spec, v.generation = node.Spec, node.Generation
		for _, owner := range node.OwnerReferences {
			v.nodeUID = owner.UID
		}
	}

	if len(snapshot.Devices)+len(holders)+len(a.custody.Doubts()) > 0 {
		a.watchPods.Do(func() { a.spawn(func() { a.pods.Run(ctx) }) })
		if wanted := v.spec.API; wanted != a.active && wanted != "" && wanted != v1alpha1.APINone {
			v.changing = a.changeOver(ctx, v)
		}
		if v.spec.API == a.active && a.active != "" {
			v.api = a.active
		}
	}
	v.active = a.active
	a.offerDRA(ctx, v, surveyed)
	a.offerDevicePlugin(v)

	if last := a.view.Swap(v); v.changing != nil && (last == nil || last.changing == nil || last.generation != v.generation) {
		a.auditDue.Send()
	}
	a.reportDue.Send()
}

func (a *agent) offerDRA(ctx context.Context, v *view, surveyed bool) {
	a.dra.Admit(v.active != v1alpha1.APIDevicePlugin)
	switch {
	case v.api == v1alpha1.APIDRA:
		// Until other users of the devices are known, the last agent's slice is the better one.
		if surveyed {
			a.dra.Offer(v.forDRA(), v.nodeUID)
		}
		v.apiError, v.apiSummary = a.dra.Ready(), a.dra.Summary()
		v.remembered = a.devicePlugin.Forgotten()
	case v.instructed():
		a.dra.Withdraw()
	}
	// Pods with claims cannot terminate without the plugin, so a node that has ever used it keeps
	// serving it, whatever the spec says and even with no API server.
	if v.api == v1alpha1.APIDRA || a.dra.HasServed() {
		a.serveDRA.Do(func() { a.tasks.Go(func() error { return a.dra.Run(ctx) }) })
	}
}

func (a *agent) offerDevicePlugin(v *view) {
	found := a.vacancy.Load()
	retiring := v.changing != nil && found != nil && found.generation == v.generation && found.blocker == nil
	switch {
	case v.active != v1alpha1.APIDevicePlugin || retiring:
	case v.api == v1alpha1.APIDevicePlugin:
		a.devicePlugin.Offer(v.forDevicePlugin(""))
		v.apiError, v.apiSummary = a.devicePlugin.Ready(), "NPUs are offered through the device plugin"
	case !v.instructed():
		// After a reboot the kubelet fails the pods whose devices it is not told of at once.
		a.devicePlugin.Offer(v.forDevicePlugin(""))
	default:
		a.devicePlugin.Offer(v.forDevicePlugin("withdrawn"))
	}
}
