package health_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/npu"
)

// The samples are the format in which released agents wrote health.json. An upgraded agent must continue
// the hold-down, and must write the same format so that a downgrade works.
func TestHealthFileFormat(t *testing.T) {
	const before = `{"0000:0c:00.0":{"problem":"reset (it returns after 20s without a fault)","fault":true,` +
		`"reading":"fault","readingSince":"2026-01-01T00:00:01Z","faultSince":"2026-01-01T00:00:00Z","outages":2}}`
	const after = `{"0000:0c:00.0":{"problem":"fault (it returns after 20s without a fault)","fault":true,` +
		`"deadSince":"2026-01-01T00:00:00Z",` +
		`"reading":"fault","readingSince":"2026-01-01T00:00:01Z","faultSince":"2026-01-01T00:00:00Z","outages":2}}`
	runDir := t.TempDir()
	file := filepath.Join(runDir, "health.json")
	if err := os.WriteFile(file, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}

	now := time.Date(2026, 1, 1, 0, 1, 0, 0, time.UTC)
	faulty := npu.Device{Address: address, Name: "rbln0", Problem: "fault"}
	health.NewTracker(runDir, 10*time.Second).Update(now, []npu.Device{faulty}, nil)

	written, err := os.ReadFile(file)
	if err != nil || string(written) != after {
		t.Errorf("wrote %s (%v), want %s", written, err, after)
	}
}
