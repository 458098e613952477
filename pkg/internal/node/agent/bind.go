package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// binding is the state of the bind loop. Its lock is held for a pass, and for a change of workload.
type binding struct {
	sync.Mutex
	binder   vfio.Binder
	workload atomic.Pointer[Workload]
	failures atomic.Pointer[BindFailures]
}

// BindFailures is what the last pass could not do.
type BindFailures struct {
	At      time.Time
	Module  error
	Devices map[npu.Address]error
}

func (b *binding) lastFailures() BindFailures {
	if last := b.failures.Load(); last != nil {
		return *last
	}
	return BindFailures{}
}

// bind has a loop of its own, since the kernel may hold an unbind for ever.
func (a *agent) bind(ctx context.Context) {
	b, v := &a.binding, a.state.Load()
	if v == nil || v.Takeover.blocker() != nil {
		return
	}
	b.Lock()
	defer b.Unlock()
	w, last := *b.workload.Load(), b.lastFailures()
	if v.HasSpec() {
		w.KeepBinding = v.Spec.KeepBinding
	}
	logger, snapshot := klog.FromContext(ctx), a.inventory.Snapshot()
	if w.KeepBinding && !snapshot.Passthrough { // those that an administrator has given back are theirs to bind again
		w.Returning = slices.DeleteFunc(slices.Clone(w.Returning), func(address npu.Address) bool {
			return vfio.IsReleased(b.binder.Root, address)
		})
	}
	if err := a.recordWorkload(w); err != nil {
		logger.V(1).Info("Cannot refresh the record of the workload", "reason", err.Error())
	}
	pending, move := w.Returning, b.binder.Restore
	if w.ForVMs {
		move = b.binder.Bind
		for _, device := range snapshot.Devices {
			if device.Unbound && device.Obstacle == "" && v.MissingVF(device.Address) == "" {
				pending = append(pending, device.Address)
			}
		}
	}
	switch {
	case len(pending) == 0 || w.KeepBinding:
		b.failures.Store(nil)
		return
	case snapshot.Passthrough != w.ForVMs:
		return
	case time.Since(last.At) < a.Timeouts.DriverChangeRetry:
		return // the pause also leaves a change of workload its turn
	}
	defer a.syncDue.Send()

	found := BindFailures{Devices: map[npu.Address]error{}}
	if w.ForVMs {
		if found.Module = b.binder.Load(ctx); found.Module != nil {
			pending = nil
		}
	}
	// Holders that have survived a reboot are waiting.
	held := ledger.HeldBy(a.preparer.Records())
	pending = npu.NewSet(pending...)
	for _, address := range slices.Concat(pending.Without(pending.Without(held)), pending.Without(held)) {
		if now := a.state.Load(); ctx.Err() != nil || now.Spec.KeepBinding {
			break
		}
		if err := move(ctx, address); err != nil {
			found.Devices[address] = err
			continue
		}
		logger.Info("Bound an NPU for the node's workload", "device", address.Name(), "workload", w.Name())
		w.Returning = w.Returning.Without(npu.Set{address})
	}
	if ctx.Err() != nil {
		return
	}
	// The scan first, so that no view has the change complete and its devices unbound.
	err := errors.Join(a.inventory.Scan(ctx), a.recordWorkload(w))
	if err != nil {
		logger.Error(err, "Cannot finish a change of binding yet")
	}
	if err == nil && found.Module == nil && len(found.Devices) == 0 {
		b.failures.Store(nil)
		return
	}
	if fmt.Sprint(found.Module, found.Devices) != fmt.Sprint(last.Module, last.Devices) {
		logger.Error(found.Module, "Cannot bind every NPU yet", "devices", fmt.Sprint(found.Devices))
	}
	found.At = time.Now()
	b.failures.Store(&found)
}

// awaitsBinding reports whether the bind loop has yet to move the device.
func (v *State) awaitsBinding(device npu.Device) bool {
	mayMove := device.Obstacle == "" && v.MissingVF(device.Address) == ""
	return device.Unbound && mayMove && (v.Workload.ForVMs || v.Workload.Returning.Has(device.Address))
}

// IsBinding reports whether devices are yet to be moved, and nothing is known to stand in the way.
func (v *State) IsBinding() bool {
	return slices.ContainsFunc(v.Snapshot.Devices, v.awaitsBinding) && !v.Spec.KeepBinding && v.BindFailures.At.IsZero()
}

// bindingFailure returns the first thing that keeps a device from the driver of the node's workload, or nil.
func (v *State) bindingFailure() *check {
	if v.AwaitsScan() {
		return &check{"Rebinding", "Binding check: the NPUs are being bound for " + string(v.Workload.Name())}
	}
	var blocked, undivided, waiting []npu.Device
	for _, device := range v.Snapshot.Devices {
		if device.Obstacle != "" {
			blocked = append(blocked, device)
		} else if v.Workload.ForVMs && v.MissingVF(device.Address) != "" {
			undivided = append(undivided, device)
		} else if v.awaitsBinding(device) {
			waiting = append(waiting, device)
		}
	}
	failure := func(reason string, devices []npu.Device, example npu.Address, cause string) *check {
		return &check{reason, fmt.Sprintf("Binding check: %d of %d NPUs are not ready for %s, such as %s: %s",
			len(devices), len(v.Snapshot.Devices), v.Workload.Name(), example.Name(), cause)}
	}
	switch {
	case len(blocked) > 0:
		return failure(string(blocked[0].Obstacle), blocked, blocked[0].Address, blocked[0].Problem)
	case len(undivided) > 0:
		return failure(v1alpha1.ReasonVirtualFunctionMissing, undivided, undivided[0].Address, v.MissingVF(undivided[0].Address))
	case len(waiting) == 0:
		return nil
	case v.Spec.KeepBinding:
		return failure("BindingFailed", waiting, waiting[0].Address, waiting[0].Problem+
			", and the VFIO manager is off for this node: set vfioManager.enabled, or bind it by hand")
	case v.BindFailures.Module != nil:
		return &check{"NoVFIOModule", "Binding check: " + v.BindFailures.Module.Error()}
	}
	for _, device := range waiting {
		if err := v.BindFailures.Devices[device.Address]; errors.As(err, new(*vfio.InUseError)) {
			return failure("Rebinding", waiting, device.Address, err.Error())
		} else if err != nil {
			return failure("BindingFailed", waiting, device.Address, err.Error())
		}
	}
	return failure("Rebinding", waiting, waiting[0].Address, "it is being bound")
}
