package hook_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/npu"
)

// The hook of one release reads the claim files of another during an upgrade, so neither the path of a file
// nor the name of a field may change.
func TestClaimFileFormat(t *testing.T) {
	const sample = `{"name":"team/train","devices":[{"address":"0000:05:00.0",` +
		`"node":{"Path":"/dev/rbln0","Major":241,"Minor":0},"admin":true,"needsGroup":true,` +
		`"entry":"/sys/class/rebellions/rbln0","entryInode":11,"problem":"fault"}],` +
		`"groups":[{"members":["0000:05:00.0"],"node":{"Path":"/dev/rsd1","Major":240,"Minor":1},"inode":12}],` +
		`"staged":true}`
	want := hook.Claim{
		Name: "team/train",
		Devices: []hook.Device{{
			Address: "0000:05:00.0", Node: npu.DeviceNode{Path: "/dev/rbln0", Major: 241}, Admin: true, NeedsGroup: true,
			Entry: "/sys/class/rebellions/rbln0", EntryInode: 11, Problem: "fault",
		}},
		Groups: []hook.Group{{
			Members: npu.Set{"0000:05:00.0"}, Node: npu.DeviceNode{Path: "/dev/rsd1", Major: 240, Minor: 1}, Inode: 12,
		}},
		Staged: true,
	}
	runDir := t.TempDir()
	if err := os.Mkdir(filepath.Join(runDir, "claims"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(runDir, "claims", "uid.json"), []byte(sample), 0o600); err != nil {
		t.Fatal(err)
	}

	got, err := hook.ReadClaim(runDir, "uid")
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("read the claim with the error %v (-want +got):\n%s", err, diff)
	}
	written, err := json.Marshal(want)
	if err != nil || string(written) != sample {
		t.Errorf("wrote %s (%v), want %s", written, err, sample)
	}
}
