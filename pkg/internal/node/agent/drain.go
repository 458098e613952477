package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (a *agent) lastDrainChecks() []nodestate.DrainCheck {
	if checks := a.drainChecks.Load(); checks != nil {
		return *checks
	}
	return nil
}

// checkDrains answers the node's transitions. It runs with the garbage collection, since it asks the API server.
func (a *agent) checkDrains(ctx context.Context) {
	state := a.state.Load()
	if state == nil || state.Takeover.Blocker() != nil {
		return
	}
	var checks []nodestate.DrainCheck
	// The change comes last, because its answer can go stale. A withdrawn node stays empty.
	for _, transition := range []*nodestate.Transition{state.Withdrawal, state.Change} {
		if transition != nil {
			checks = append(checks, a.checkDrain(ctx, state, transition))
		}
	}
	if len(checks) > 0 {
		a.drainChecks.Store(&checks)
		a.syncDue.Send()
	}
}

func (a *agent) checkDrain(ctx context.Context, state *nodestate.State, transition *nodestate.Transition) nodestate.DrainCheck {
	check := nodestate.CheckOf(a.lastDrainChecks(), transition)
	switch transition.Reason {
	case nodestate.Withdraw:
		if check.Blocker == nil {
			return check // Nothing is offered, so no holder can come.
		}
		check.Blocker = a.checkNoClaims(ctx, anyClaim)
		if check.Blocker == nil && state.ActiveAPI != v1alpha1.APIDRA {
			check.Blocker = a.checkNoPluginPods(ctx, state, state.CountsResource)
		}
	case nodestate.ChangeWorkload:
		check.Blocker = a.checkNoUsers(ctx, state)
	case nodestate.ChangeAPI:
		if state.Spec.API == v1alpha1.APIDRA {
			check.Blocker = a.checkNoPluginPods(ctx, state, state.CountsResource)
		} else {
			check.Blocker = a.checkNoClaims(ctx, anyClaim)
		}
	}
	// A node that has never had an API has offered nothing, so its first change need not wait for the scheduler.
	if transition.Reason == nodestate.Withdraw || state.ActiveAPI != "" {
		check.RequireStable(time.Now(), a.Timeouts.Binding, transition.ErrChecking())
	}
	return check
}

// checkNoPluginPods waits for the pods that have a blocking resource, and for the Node to advertise no NPU.
func (a *agent) checkNoPluginPods(ctx context.Context, state *nodestate.State, blocking func(resource string) bool) error {
	// Ask the cache first, since holders may take days to finish.
	if err := a.checkPods(ctx, a.pods.List(), blocking); err != nil {
		return err
	}
	// Read the Node before its pods: once the scheduler sees no NPUs there, no more pods come.
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	bound, err := a.pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	if err := a.checkPods(ctx, bound, blocking); err != nil {
		return err
	}
	a.devicePlugin.Prune(ctx)
	for name, quantity := range node.Status.Allocatable {
		if state.CountsResource(string(name)) && !quantity.IsZero() {
			return fmt.Errorf("waiting for the Node to stop advertising %s; if this lasts, another device plugin serves it", name)
		}
	}
	return nil
}

func (a *agent) checkPods(ctx context.Context, bound []*corev1.Pod, blocking func(resource string) bool) error {
	holders := nodestate.HoldersOfOtherAPI(a.preparer.Records(), v1alpha1.APIDRA)
	asking := slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool {
		return podinfo.Finished(pod) || len(podinfo.PluginResources(pod, blocking)) == 0
	})
	for _, pod := range a.devicePlugin.WithDevices(ctx, asking) {
		holders = append(holders, fmt.Sprintf("%s %s/%s", v1alpha1.HolderPod, pod.Namespace, pod.Name))
	}
	return nodestate.WaitingFor(holders)
}

func anyClaim(ledger.Record) bool { return true }

// checkNoClaims waits for the recorded claims, for the ResourceSlice to go, and for the blocking claims that are allocated here.
func (a *agent) checkNoClaims(ctx context.Context, blocking func(claim ledger.Record) bool) error {
	if holders := nodestate.HoldersOfOtherAPI(a.preparer.Records(), v1alpha1.APIDevicePlugin); len(holders) > 0 {
		return nodestate.WaitingFor(holders)
	}
	if !a.dra.HasServed() {
		return nil
	}
	if !a.dra.Withdrawn() {
		return errors.New("waiting for the ResourceSlice to go")
	}
	claims, err := a.dra.Holding(ctx, blocking)
	if err != nil {
		return err
	}
	return nodestate.WaitingFor(claims)
}

// checkNoUsers returns nil once nobody has a device in any way, so that the workload can change.
//
// It does not wait for a pod or claim that the node is about to serve, since only the change lets that go on.
// A node whose state was lost has such holders, and their lost records can be written again only afterwards.
func (a *agent) checkNoUsers(ctx context.Context, state *nodestate.State) error {
	if holders := a.preparer.Holders(); len(holders) > 0 {
		return nodestate.WaitingForAll(holders, a.preparer.LostRecords())
	}
	toVMs := !state.Workload.ForVMs
	blockingClaim := func(claim ledger.Record) bool {
		aboutToBeServed := state.Spec.API == v1alpha1.APIDRA && claim.Passthrough == toVMs
		return !aboutToBeServed
	}
	if err := a.checkNoClaims(ctx, blockingClaim); err != nil {
		return err
	}
	blockingResource := func(name string) bool {
		aboutToBeServed := state.Spec.API == v1alpha1.APIDevicePlugin && rbln.IsVMResource(name) == toVMs
		return rbln.IsResource(name) && !aboutToBeServed
	}
	if err := a.checkNoPluginPods(ctx, state, blockingResource); err != nil {
		return err
	}
	// A device that already has the driver to come stays as it is, and so may its user.
	root := host.Root(a.HostRoot)
	leaving := slices.DeleteFunc(state.Addresses(), func(address npu.Address) bool { return vfio.IsBound(root, address) == toVMs })
	return usage.CheckUnbind(root, leaving...)
}
