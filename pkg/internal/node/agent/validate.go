package agent

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/containerruntime"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/nodestate"
)

const (
	// runtimeCheckLife is how long a runtime that honours CDI is believed to go on doing so.
	runtimeCheckLife      = time.Minute
	runtimeRestartTimeout = time.Minute
)

// runtimeCheck is the last word on whether the container runtime honours CDI.
type runtimeCheck struct {
	at  time.Time
	err error
}

// runtimeError returns the result of the last check of the runtime. Only DRA needs CDI.
func (a *agent) runtimeError(wanted v1alpha1.API) error {
	if wanted != v1alpha1.APIDRA {
		return nil
	}
	if last := a.runtimeCheck.Load(); last != nil {
		return last.err
	}
	a.validateDue.Send()
	return nodestate.ErrRuntimeUnchecked
}

// admitClaim says why a claim cannot be prepared, if the node is the reason. Just after a start it
// waits for the check of the runtime, whose configuration a reboot may have changed.
func (a *agent) admitClaim(ctx context.Context, recorded bool) error {
	var state *nodestate.State
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, a.Timeouts.DeviceReady, true, func(context.Context) (bool, error) {
		state = a.state.Load()
		return state != nil && state.HasSpec() && !errors.Is(state.RuntimeError, nodestate.ErrRuntimeUnchecked), nil
	})
	switch {
	case state == nil || errors.Is(state.RuntimeError, nodestate.ErrRuntimeUnchecked):
		return nil
	case state.ActiveAPI == v1alpha1.APIDevicePlugin && !recorded:
		return errors.New("the node has changed to the device plugin since the claim was allocated: recreate the pod")
	}
	return state.RuntimeError
}

// validate checks the container runtime and writes the ready files. It has a loop of its own, since
// a restart of the runtime may take a minute.
func (a *agent) validate(ctx context.Context) {
	state := a.state.Load()
	if state == nil || len(state.Devices) == 0 || state.Takeover.VendorPlugin != nil {
		return
	}
	last := a.runtimeCheck.Load()
	checkIsDue := last == nil || last.err != nil || time.Since(last.at) > runtimeCheckLife
	if state.Spec.API == v1alpha1.APIDRA && checkIsDue {
		a.checkRuntime(ctx, state, last)
	}
	if err := errors.Join(a.writeReadyFiles(state), a.writeKnownDevices(state)); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot write the ready files or the list of devices", "reason", err.Error())
	}
}

// runtimeVersion returns the Node's containerRuntimeVersion, or nothing while the API server does not answer.
func (a *agent) runtimeVersion(ctx context.Context) string {
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return ""
	}
	return node.Status.NodeInfo.ContainerRuntimeVersion
}

func (a *agent) checkRuntime(ctx context.Context, state *nodestate.State, last *runtimeCheck) {
	// From the API server's cache, so that thousands of nodes cost it little.
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return // Without the API server no slice can change either.
	}
	err = containerruntime.Runtime{
		Root: host.Root(a.HostRoot), StateDir: a.StateDir, CDIDir: a.CDIDir, Socket: a.RuntimeSocket, ConfigPath: a.RuntimeConfigPath,
		Configure: a.ContainerToolkit && !state.Spec.KeepRuntime, RestartTimeout: runtimeRestartTimeout,
	}.Ensure(ctx, node.Status.NodeInfo.ContainerRuntimeVersion)
	if err == nil {
		err = a.preparer.Injector.CheckHook()
	}
	if errors.Is(err, containerruntime.ErrNoAnswer) && last != nil && last.err == nil {
		return // A runtime that does not answer starts no container. The next pass asks it again.
	}
	if err != nil && (last == nil || last.err == nil) {
		klog.FromContext(ctx).Error(err, "Offering no NPU")
	}
	a.runtimeCheck.Store(&runtimeCheck{time.Now(), err})
	a.syncDue.Send()
}
