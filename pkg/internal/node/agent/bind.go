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

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// binding is the state of the bind loop. Its lock is held for a pass, and for a change of workload.
type binding struct {
	sync.Mutex
	binder   vfio.Binder
	workload atomic.Pointer[nodestate.Workload]
	failures atomic.Pointer[nodestate.BindFailures]
}

func (b *binding) lastFailures() nodestate.BindFailures {
	if last := b.failures.Load(); last != nil {
		return *last
	}
	return nodestate.BindFailures{}
}

// bind moves the devices to the driver that the node's workload needs. It has a loop of its own, since
// the kernel may hold an unbind for ever.
func (a *agent) bind(ctx context.Context) {
	b, state := &a.binding, a.state.Load()
	if state == nil || state.Takeover.Blocker() != nil {
		return
	}
	b.Lock()
	defer b.Unlock()
	w, last := *b.workload.Load(), b.lastFailures()
	if state.HasSpec() {
		w.KeepBinding = state.Spec.KeepBinding
	}
	logger, snapshot := klog.FromContext(ctx), a.inventory.Snapshot()
	if w.KeepBinding && !snapshot.Passthrough {
		// A device that an administrator has given back is the administrator's to bind again.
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
			if device.Unbound && device.Obstacle == "" && state.MissingVF(device.Address) == "" {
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
		return // The pause also lets a change of workload take the lock.
	}
	defer a.syncDue.Send()

	found := nodestate.BindFailures{Devices: map[npu.Address]error{}}
	if w.ForVMs {
		found.Module = b.binder.Load(ctx)
		if found.Module != nil {
			pending = nil
		}
	}
	// Held devices come first, because holders that have survived a reboot are waiting for them.
	pending = npu.NewSet(pending...)
	free := pending.Without(ledger.HeldBy(a.preparer.Records()))
	for _, address := range slices.Concat(pending.Without(free), free) {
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
	// Scan first, so that no state has the change complete and its devices unbound.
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
