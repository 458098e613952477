package module_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/module"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The agent and a driver pod's init step may be of different releases, so the files through which they
// talk can change neither their paths nor their formats.
func TestPermitFilesFormat(t *testing.T) {
	root, runDir := t.TempDir(), t.TempDir()
	m := module.Module{Root: host.Root(root), RunDir: runDir}
	dir := filepath.Join(runDir, "driver")

	must(t, m.Permit("next"))
	permit, err := os.ReadFile(filepath.Join(dir, "permit"))
	if err != nil || string(permit) != "next" || m.Permitted() != "next" {
		t.Errorf("the permit file has %q (%v) and reads as %q, want next", permit, err, m.Permitted())
	}
	must(t, m.Permit(""))
	if _, err := os.Stat(filepath.Join(dir, "permit")); !os.IsNotExist(err) {
		t.Errorf("the permit file is still there after the permit was revoked: %v", err)
	}

	must(t, os.MkdirAll(filepath.Join(root, host.ModuleDir), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "loaded.json"), []byte(`{"id":"ours","version":"1.0.0"}`), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "waiting"), []byte("the module is in use"), 0o644))
	state := m.State()
	isOurs := state.Source == v1alpha1.DriverFromContainer && state.ID == "ours" && state.Version == "1.0.0"
	if !isOurs || state.Waiting != "the module is in use" {
		t.Errorf("state = %+v, want our driver 1.0.0 and the reason for waiting", state)
	}

	longAgo := time.Now().Add(-time.Hour)
	must(t, os.Chtimes(filepath.Join(dir, "waiting"), longAgo, longAgo))
	if waiting := m.State().Waiting; waiting != "" {
		t.Errorf("an expired reason for waiting still counts: %q", waiting)
	}
}
