package nodestate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// Workload is what the node's devices are bound for. The agent stores it as JSON. Its slices and maps are shared.
type Workload struct {
	ForVMs bool `json:"forVMs,omitempty"`
	// KeepBinding is the spec's, so that after a reboot holders need not wait for the API server.
	KeepBinding bool `json:"keepBinding,omitempty"`
	// Returning has the devices that a change from virtual machines has yet to give back. No other is
	// ever taken from vfio-pci: an administrator may have bound it.
	Returning npu.Set `json:"returning,omitempty"`
	// vfio-pci tells neither a chip's serial nor its health, so these are from before the change to
	// virtual machines. Faulty holds for the boot of BootID.
	Serials map[npu.Address]string `json:"serials,omitempty"`
	Faulty  npu.Set                `json:"faulty,omitempty"`
	BootID  string                 `json:"bootID,omitempty"`
}

// Name returns the workload as the API names it.
func (w Workload) Name() v1alpha1.Workload {
	if w.ForVMs {
		return v1alpha1.WorkloadVMPassthrough
	}
	return v1alpha1.WorkloadContainer
}

// ChangesWorkload reports whether the spec asks for the other workload.
func (in *Inputs) ChangesWorkload() bool {
	return in.HasSpec() && cmp.Or(in.Spec.Workload, v1alpha1.WorkloadContainer) != in.Workload.Name()
}

// AwaitsScan reports whether the devices are still described for the workload before.
func (in *Inputs) AwaitsScan() bool { return in.Snapshot.Passthrough != in.Workload.ForVMs }

// BindFailures are what the last pass of the bind loop could not do. The zero value means that it did all.
type BindFailures struct {
	At      time.Time
	Module  error
	Devices map[npu.Address]error
}

// awaitsBinding reports whether the bind loop has yet to move the device.
func (s *State) awaitsBinding(device npu.Device) bool {
	mayMove := device.Obstacle == "" && s.MissingVF(device.Address) == ""
	return device.Unbound && mayMove && (s.Workload.ForVMs || s.Workload.Returning.Has(device.Address))
}

// IsBinding reports whether devices are yet to be moved, and nothing is known to stand in the way.
func (s *State) IsBinding() bool {
	return slices.ContainsFunc(s.Snapshot.Devices, s.awaitsBinding) && !s.Spec.KeepBinding && s.BindFailures.At.IsZero()
}

// bindingFailure returns the first thing that keeps a device from the driver of the node's workload, or nil.
func (s *State) bindingFailure() *failedCheck {
	if s.AwaitsScan() {
		return &failedCheck{"Rebinding", "Binding check: the NPUs are being bound for " + string(s.Workload.Name())}
	}
	var blocked, undivided, waiting []npu.Device
	for _, device := range s.Snapshot.Devices {
		if device.Obstacle != "" {
			blocked = append(blocked, device)
		} else if s.Workload.ForVMs && s.MissingVF(device.Address) != "" {
			undivided = append(undivided, device)
		} else if s.awaitsBinding(device) {
			waiting = append(waiting, device)
		}
	}
	failure := func(reason string, devices []npu.Device, example npu.Address, cause string) *failedCheck {
		return &failedCheck{reason, fmt.Sprintf("Binding check: %d of %d NPUs are not ready for %s, such as %s: %s",
			len(devices), len(s.Snapshot.Devices), s.Workload.Name(), example.Name(), cause)}
	}
	switch {
	case len(blocked) > 0:
		return failure(string(blocked[0].Obstacle), blocked, blocked[0].Address, blocked[0].Problem)
	case len(undivided) > 0:
		return failure(v1alpha1.ReasonVirtualFunctionMissing, undivided, undivided[0].Address, s.MissingVF(undivided[0].Address))
	case len(waiting) == 0:
		return nil
	case s.Spec.KeepBinding:
		return failure("BindingFailed", waiting, waiting[0].Address, waiting[0].Problem+
			", and the VFIO manager is off for this node: set vfioManager.enabled, or bind it by hand")
	case s.BindFailures.Module != nil:
		return &failedCheck{"NoVFIOModule", "Binding check: " + s.BindFailures.Module.Error()}
	}
	for _, device := range waiting {
		if err := s.BindFailures.Devices[device.Address]; errors.As(err, new(*usage.UnbindError)) {
			return failure("Rebinding", waiting, device.Address, err.Error())
		} else if err != nil {
			return failure("BindingFailed", waiting, device.Address, err.Error())
		}
	}
	return failure("Rebinding", waiting, waiting[0].Address, "it is being bound")
}
