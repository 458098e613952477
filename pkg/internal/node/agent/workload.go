package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
)

// A node has one workload at a time. It changes as the API does, once the last holder has gone. The
// new one is recorded before any device is touched, and the bind loop works towards that record.

// workloadFile is absent on a node that serves containers and has no device to take back.
const workloadFile = "workload.json"

// resumeWorkload goes on from the last agent's record. Holders overrule it, since it may have been lost.
func (a *agent) resumeWorkload() error {
	var w nodestate.Workload
	if data, err := os.ReadFile(filepath.Join(a.StateDir, workloadFile)); err != nil || json.Unmarshal(data, &w) != nil {
		w = nodestate.Workload{}
	}
	if records := a.preparer.Records(); len(records) > 0 && records[0].Passthrough != w.ForVMs {
		w = nodestate.Workload{ForVMs: records[0].Passthrough, KeepBinding: true} // Nothing is bound until the spec is known.
	}
	if w.BootID != a.bootID {
		w.Faulty = nil
	}
	a.binding.workload.Store(&w)
	return a.preparer.Gate.SetWorkload(w.ForVMs, func() error { return nil })
}

// recordWorkload stores the workload, which also restores a lost file. The caller holds the binding's lock.
func (a *agent) recordWorkload(w nodestate.Workload) error {
	data, err := json.Marshal(w)
	if err == nil {
		err = host.WriteOrRemove(filepath.Join(a.StateDir, workloadFile), string(data), w.ForVMs || len(w.Returning) > 0)
	}
	if err != nil {
		return fmt.Errorf("cannot record the node's workload; is the disk full? %w", err)
	}
	a.binding.workload.Store(&w)
	return nil
}

// changeWorkload takes up the other workload on a node that has been drained.
func (a *agent) changeWorkload(ctx context.Context, state *nodestate.State) error {
	if !a.binding.TryLock() {
		return errors.New("waiting for an NPU that is being bound")
	}
	defer a.binding.Unlock()
	if err := a.binding.binder.CheckNoPendingWrite(); err != nil {
		return err
	}
	next := nodestate.Workload{ForVMs: !state.Workload.ForVMs, KeepBinding: state.Spec.KeepBinding}
	if !next.ForVMs {
		next.Returning = state.Addresses()
	} else {
		next.Serials, next.BootID = map[npu.Address]string{}, a.bootID
		for _, device := range state.Devices {
			next.Serials[device.Address] = device.Serial
			if device.Verdict.Fault && !device.Unbound {
				next.Faulty = next.Faulty.Union(npu.Set{device.Address})
			}
		}
	}
	if err := a.preparer.Gate.SetWorkload(next.ForVMs, func() error { return a.recordWorkload(next) }); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Taking up a workload", "workload", next.Name())
	a.binding.failures.Store(nil)
	return nil
}
