package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// A node has one workload at a time. It changes as the API does, once the last holder has gone. The
// new one is recorded before any device is touched, and the bind loop works towards that record.

// workloadFile is absent on a node that serves containers and has no device to take back.
const workloadFile = "workload.json"

// Workload is what the node's devices are bound for. It is shared: do not change it.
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

func (w *Workload) Name() v1alpha1.Workload {
	if w.ForVMs {
		return v1alpha1.WorkloadVMPassthrough
	}
	return v1alpha1.WorkloadContainer
}

// ChangesWorkload reports whether the spec asks for the other workload.
func (v *State) ChangesWorkload() bool {
	return v.HasSpec() && cmp.Or(v.Spec.Workload, v1alpha1.WorkloadContainer) != v.Workload.Name()
}

// AwaitsScan reports whether the devices are still described for the workload before.
func (v *State) AwaitsScan() bool { return v.Snapshot.Passthrough != v.Workload.ForVMs }

// resumeWorkload goes on from the last agent's record. Holders overrule it, since it may have been lost.
func (a *agent) resumeWorkload() error {
	var w Workload
	if data, err := os.ReadFile(filepath.Join(a.StateDir, workloadFile)); err != nil || json.Unmarshal(data, &w) != nil {
		w = Workload{}
	}
	if records := a.preparer.Records(); len(records) > 0 && records[0].Passthrough != w.ForVMs {
		w = Workload{ForVMs: records[0].Passthrough, KeepBinding: true} // until the spec is known
	}
	if w.BootID != a.bootID {
		w.Faulty = nil
	}
	a.binding.workload.Store(&w)
	return a.preparer.Gate.SetWorkload(w.ForVMs, func() error { return nil })
}

// recordWorkload needs the binding's lock. Recording the same again restores a lost file.
func (a *agent) recordWorkload(w Workload) error {
	data, err := json.Marshal(w)
	if err == nil {
		err = keepFile(filepath.Join(a.StateDir, workloadFile), string(data), w.ForVMs || len(w.Returning) > 0)
	}
	if err != nil {
		return fmt.Errorf("cannot record the node's workload; is the disk full? %w", err)
	}
	a.binding.workload.Store(&w)
	return nil
}

// changeWorkload takes up the other workload on a node that has been found vacant.
func (a *agent) changeWorkload(ctx context.Context, v *State) error {
	if !a.binding.TryLock() {
		return errors.New("waiting for an NPU that is being bound")
	}
	defer a.binding.Unlock()
	if err := a.binding.binder.CheckNoPendingWrite(); err != nil {
		return err
	}
	next := Workload{ForVMs: !v.Workload.ForVMs, KeepBinding: v.Spec.KeepBinding}
	if !next.ForVMs {
		next.Returning = v.Addresses()
	} else {
		next.Serials, next.BootID = map[npu.Address]string{}, a.bootID
		for _, device := range v.Devices {
			if next.Serials[device.Address] = device.Serial; device.Verdict.Fault && !device.Unbound {
				next.Faulty = next.Faulty.Union(npu.Set{device.Address})
			}
		}
	}
	if err := a.preparer.Gate.SetWorkload(next.ForVMs, func() error { return a.recordWorkload(next) }); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Taking up a workload", "workload", next.Name())
	v.Workload, v.BindFailures = &next, BindFailures{}
	a.binding.failures.Store(nil)
	return nil
}

// unheld returns nil once nobody has a device in any way. It runs in the audit loop.
//
// It does not wait for a pod or claim that the node is about to serve, since only the change lets that go on.
// A node whose state was lost has such holders, and their lost records can be written again only afterwards.
func (a *agent) unheld(ctx context.Context, v *State) error {
	if holders := a.preparer.Holders(); len(holders) > 0 {
		return a.noHolders(holders)
	}
	toVMs := !v.Workload.ForVMs
	blockingClaim := func(claim ledger.Record) bool { return v.Spec.API != v1alpha1.APIDRA || claim.Passthrough != toVMs }
	if err := a.draVacant(ctx, blockingClaim); err != nil {
		return err
	}
	blockingResource := func(name string) bool {
		aboutToBeServed := v.Spec.API == v1alpha1.APIDevicePlugin && rbln.IsVMResource(name) == toVMs
		return rbln.IsResource(name) && !aboutToBeServed
	}
	if err := a.devicePluginVacant(ctx, blockingResource); err != nil {
		return err
	}
	// A device that already has the driver to come stays as it is, and so may its user.
	leaving := slices.DeleteFunc(v.Addresses(), func(address npu.Address) bool {
		return vfio.IsBound(host.Root(a.HostRoot), address) != v.Workload.ForVMs
	})
	return vfio.CheckNotInUse(host.Root(a.HostRoot), leaving...)
}

func (v *State) Addresses() npu.Set {
	addresses := make([]npu.Address, len(v.Snapshot.Devices))
	for i, device := range v.Snapshot.Devices {
		addresses[i] = device.Address
	}
	return npu.NewSet(addresses...)
}
