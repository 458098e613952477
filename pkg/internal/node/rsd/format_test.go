package rsd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// The sample is what released agents wrote to groups.json. An upgraded agent must read it, and must write
// the same format so that a downgrade works.
func TestGroupsFileFormat(t *testing.T) {
	const sample = `{"1":{"members":["0000:05:00.0","0000:06:00.0"],"state":"live","stamp":{"major":%d,"minor":%d,"changed":%d}},` +
		`"2":{"members":["0000:07:00.0"],"state":"released","stamp":{"major":240,"minor":2,"changed":7}},` +
		`"3":{"members":["0000:08:00.0"],"state":"unverified","stamp":{"major":0,"minor":0,"changed":0}}}`
	runDir := t.TempDir()
	file := filepath.Join(runDir, "groups.json")
	if err := os.WriteFile(file, fmt.Appendf(nil, sample, 240, 1, 5), 0o600); err != nil {
		t.Fatal(err)
	}

	// Suspect clears the stamp of a live group, which makes the manager write the whole file again.
	groups := rsd.New(host.Root(t.TempDir()), smi.Client{}, runDir, nil)
	groups.Invalidate(npu.Set{"0000:05:00.0", "0000:06:00.0"})

	written, err := os.ReadFile(file)
	if want := fmt.Sprintf(sample, 0, 0, 0); err != nil || string(written) != want {
		t.Errorf("wrote %s (%v), want %s", written, err, want)
	}
}
