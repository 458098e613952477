package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/containerruntime"
	"rbln-npu-operator/pkg/internal/node/host"
)

const (
	// runtimeCheckLife is how long a runtime that honours CDI is believed to go on doing so.
	runtimeCheckLife      = time.Minute
	runtimeRestartTimeout = time.Minute
)

// check is a check of the node that has failed.
type check struct{ reason, message string }

// runtimeCheck is the last word on whether the container runtime honours CDI.
type runtimeCheck struct {
	at  time.Time
	err error
}

var errRuntimeUnchecked = errors.New("the container runtime has not been checked yet")

// driverFailure returns the first check of the driver that fails, or nil.
func (v *State) driverFailure() *check {
	var unbound, unhealthy []DeviceStatus
	for _, device := range v.Devices {
		if device.Unbound {
			unbound = append(unbound, device)
		}
		if device.Problem != "" {
			unhealthy = append(unhealthy, device)
		}
	}
	switch binding := v.bindingFailure(); {
	case len(v.Devices) == 0:
		return &check{"NoNPUs", "No Rebellions NPU is on the PCI bus"}
	case binding != nil:
		return binding
	case v.UnloadPermitted || v.Snapshot.SMIPaused:
		return &check{"DriverChanging", "Driver check: the driver is being replaced"}
	case v.Snapshot.DriverError != nil:
		return &check{"DriverMissing", "Driver check: " + v.Snapshot.DriverError.Error()}
	case v.Snapshot.Driver.Orphaned:
		return &check{"DriverPodDown", "Driver check: the loaded driver serves its holders, but no new ones until its pod is back"}
	case v.LibrariesError != nil:
		return &check{"LibrariesMissing", "Driver check: " + v.LibrariesError.Error()}
	case len(unhealthy) == len(v.Devices):
		return &check{"NoHealthyNPU", fmt.Sprintf("Driver check: no NPU can be used; %s: %s", unhealthy[0].Address.Name(), unhealthy[0].Problem)}
	case len(unbound) > 0:
		return &check{"BindingFailed", fmt.Sprintf("Binding check: %d of %d NPUs are not bound to the rebellions driver, such as %s; the others are offered",
			len(unbound), len(v.Devices), unbound[0].Address.Name())}
	case v.Snapshot.SMIError != nil:
		return &check{"SMIFailed", "rbln-smi check: " + v.Snapshot.SMIError.Error()}
	}
	return nil
}

func (v *State) Validation() metav1.Condition {
	failure := v.driverFailure()
	if failure == nil && v.RuntimeError != nil {
		failure = &check{"CDIUnavailable", "CDI check: " + v.RuntimeError.Error()}
	}
	if failure == nil {
		message := "The binding, driver, rbln-smi and CDI checks pass"
		if v.Workload.ForVMs {
			message = "The IOMMU, vfio-pci binding and CDI checks pass"
		}
		return metav1.Condition{Type: v1alpha1.NodeValidated, Status: metav1.ConditionTrue, Reason: "Passed", Message: message}
	}
	if v.Driver.Waiting != "" {
		failure.message += "; the new driver pod waits: " + v.Driver.Waiting
	}
	return metav1.Condition{Type: v1alpha1.NodeValidated, Status: metav1.ConditionFalse, Reason: failure.reason, Message: failure.message}
}

// runtimeError is for the offer loop. Only DRA needs CDI.
func (a *agent) runtimeError(v *State) error {
	if v.Spec.API != v1alpha1.APIDRA {
		return nil
	}
	if last := a.runtimeCheck.Load(); last != nil {
		return last.err
	}
	a.validateDue.Send()
	return errRuntimeUnchecked
}

// admitClaim says why a claim cannot be prepared, if the node is the reason. Just after a start it
// waits for the check of the runtime, whose configuration a reboot may have changed.
func (a *agent) admitClaim(ctx context.Context, recorded bool) error {
	var v *State
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, a.Timeouts.DeviceReady, true, func(context.Context) (bool, error) {
		v = a.state.Load()
		return v != nil && v.HasSpec() && !errors.Is(v.RuntimeError, errRuntimeUnchecked), nil
	})
	switch {
	case v == nil || errors.Is(v.RuntimeError, errRuntimeUnchecked):
		return nil
	case v.ActiveAPI == v1alpha1.APIDevicePlugin && !recorded:
		return errors.New("the node has changed to the device plugin since the claim was allocated: recreate the pod")
	}
	return v.RuntimeError
}

// validate has a loop of its own, since a restart of the runtime may take a minute.
func (a *agent) validate(ctx context.Context) {
	v := a.state.Load()
	if v == nil || len(v.Devices) == 0 || v.Takeover.rival != nil {
		return
	}
	if last := a.runtimeCheck.Load(); v.Spec.API == v1alpha1.APIDRA && (last == nil || last.err != nil || time.Since(last.at) > runtimeCheckLife) {
		a.checkRuntime(ctx, v, last)
	}
	if err := errors.Join(a.writeReadyFiles(v), a.writeKnownDevices(v)); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot write the ready files or the list of devices", "reason", err.Error())
	}
}

func (a *agent) checkRuntime(ctx context.Context, v *State, last *runtimeCheck) {
	// From the API server's cache, so that thousands of nodes cost it little.
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return // without the API server no slice can change either
	}
	err = containerruntime.Runtime{
		Root: host.Root(a.HostRoot), StateDir: a.StateDir, CDIDir: a.CDIDir, Socket: a.RuntimeSocket, ConfigPath: a.RuntimeConfigPath,
		Configure: a.ContainerToolkit && !v.Spec.KeepRuntime, RestartTimeout: runtimeRestartTimeout,
	}.Ensure(ctx, node.Status.NodeInfo.ContainerRuntimeVersion)
	if err == nil {
		err = a.preparer.Injector.CheckHook()
	}
	if errors.Is(err, containerruntime.ErrNoAnswer) && last != nil && last.err == nil {
		return // a runtime that does not answer starts no container, and is asked again at once
	}
	if err != nil && (last == nil || last.err == nil) {
		klog.FromContext(ctx).Error(err, "Offering no NPU")
	}
	a.runtimeCheck.Store(&runtimeCheck{time.Now(), err})
	a.syncDue.Send()
}
