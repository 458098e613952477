package agent_test

import (
	"slices"
	"testing"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestHeldChipsThatDoNoWorkAreReported(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.Cards("1250", 1))
	r.withMetrics()
	r.config.IdleInterval = 100 * time.Millisecond
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	awaitIdle := func(want ...int32) {
		t.Helper()
		r.awaitStatus("other idle chips", func(status v1alpha1.RBLNNodeStatus) bool {
			var idle []int32
			for _, device := range status.Devices {
				if device.IdleSince != nil {
					idle = append(idle, device.Position)
				}
			}
			return slices.Equal(idle, want)
		})
	}
	must(t, r.host.SetReadings(r.address(1), sim.Readings{Utilization: 50}))
	r.prepare(r.claim(0, 1))
	awaitIdle(0)
	must(t, r.host.SetReadings(r.address(0), sim.Readings{Utilization: 50}))
	awaitIdle()
}
