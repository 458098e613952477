package agent

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/idle"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// watchIdleness reads the sensors while containers hold chips, so that the RBLNNode can say which of those chips do no work.
func (a *agent) watchIdleness(ctx context.Context) {
	var history idle.History
	// The poll ends only with the context, so its error says nothing.
	_ = wait.PollUntilContextCancel(ctx, a.IdleInterval, false, func(ctx context.Context) (bool, error) {
		state := a.state.Load()
		if state == nil {
			return false, nil
		}
		var readings map[npu.Address]npu.Reading
		isContainer := func(holder ledger.Record) bool { return holder.ID != "" && !holder.Passthrough }
		if a.MetricsPort > 0 && !state.Spec.NoMetrics && slices.ContainsFunc(state.Holders, isContainer) {
			readings = a.exporter.Readings(ctx)
		}
		history = history.With(time.Now(), state.Holders, readings)
		a.idleness.Store(new(history))
		return false, nil
	})
}

// idleSince returns the holders' idle chips.
func (a *agent) idleSince(holders []ledger.Record) map[npu.Address]time.Time {
	if history := a.idleness.Load(); history != nil {
		return history.Since(holders, idle.Intervals*a.IdleInterval)
	}
	return nil
}
