package idle

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

func TestOnlyAnUnbrokenSeriesOfZerosIsIdle(t *testing.T) {
	const quiet, bursty, unread npu.Address = "0000:03:00.0", "0000:04:00.0", "0000:05:00.0"
	devices := []ledger.AllocatedDevice{{Address: quiet}, {Address: bursty}, {Address: unread}}
	holders := []ledger.Record{{ID: "id", Name: "job", Devices: devices}}
	start := time.Unix(1000, 0)
	var history History
	for minute := range 11 {
		if got := history.Since(holders, 10*time.Minute); len(got) > 0 {
			t.Fatalf("before minute %d, these are idle: %v", minute, got)
		}
		readings := map[npu.Address]npu.Reading{quiet: {Utilization: new(0.0)}, bursty: {Utilization: new(0.0)}}
		if minute == 5 {
			readings[bursty] = npu.Reading{Utilization: new(3.0)}
		}
		history = history.With(start.Add(time.Duration(minute)*time.Minute), holders, readings)
	}
	if diff := cmp.Diff(map[npu.Address]time.Time{quiet: start}, history.Since(holders, 10*time.Minute)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	holders[0].Name = "successor"
	if got := history.Since(holders, 10*time.Minute); len(got) > 0 {
		t.Errorf("a new holder has inherited %v", got)
	}
}
