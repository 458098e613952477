package agent

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/wake"
)

// stateDirWatch follows whether new holders can be recorded. While they cannot, the node offers no free chip,
// since it would refuse the pods that the scheduler sent.
type stateDirWatch struct {
	check   ledger.WriteCheck
	failure atomic.Pointer[error]
}

func (w *stateDirWatch) err() error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// watchStateDir checks once before it returns, so that the first offer is right. It then goes on in a loop of
// its own, since a failing disk can hold a write for long.
func (a *agent) watchStateDir(ctx context.Context) {
	a.stateDir.check.StateDir = a.StateDir
	a.checkStateDir(ctx)
	a.spawn(func() { wake.New().Loop(ctx, a.RepairInterval, a.checkStateDir) })
}

func (a *agent) checkStateDir(ctx context.Context) {
	err := a.stateDir.check.Run()
	if fmt.Sprint(err) == fmt.Sprint(a.stateDir.err()) {
		return
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Offering no free NPU")
	} else {
		klog.FromContext(ctx).Info("The state directory can be written again")
	}
	a.stateDir.failure.Store(&err)
	a.syncDue.Send()
}
