package driverpool

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/refusal"
)

func TestStatusQuotesWhatRefusedAMissingPod(t *testing.T) {
	for _, tc := range []struct {
		waits           wait
		reason, message string
	}{
		{wait{stateInstalling, noPodYet("driver")}, refusal.Reason, "no driver"},
		{wait{stateSMD, noPodYet("RSMD")}, refusal.Reason, "no RSMD"},
		{wait{stateInstalling, "pulling"}, reasonPoolNotReady, "node a: pulling"},
	} {
		node := nodeSummary{owner: "main", pool: pool{name: "atom"}, wait: tc.waits}
		seen := observation{
			counts:      driverCounts{troubled: map[string]nodeSummary{"a": node}},
			podRefusals: podRefusals{"main-atom": "no driver", "main-smd": "no RSMD"},
		}
		ready := statusOf(&v1alpha1.RBLNDriver{}, seen, seen.obstacles()).Conditions[0]
		if ready.Reason != tc.reason || ready.Message != tc.message {
			t.Errorf("for %v the condition is %+v, want %s: %s", tc.waits, ready, tc.reason, tc.message)
		}
	}
}
