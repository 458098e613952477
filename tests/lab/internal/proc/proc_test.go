package proc

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestKillEndsOnlyTheRecordedProcess(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	path := filepath.Join(t.TempDir(), "process.json")
	if _, err := Record(path, cmd.Process.Pid); err != nil {
		t.Fatal(err)
	}
	p, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, earlier := range []Process{
		{PID: p.PID, StartTime: "1", BootID: p.BootID},
		{PID: p.PID, StartTime: p.StartTime, BootID: "an earlier boot"},
	} {
		if err := earlier.Kill(); err != nil || !p.Running() {
			t.Fatalf("killing %+v: error %v, and the ID's new owner runs = %t", earlier, err, p.Running())
		}
	}
	if err := p.Kill(); err != nil || p.Running() {
		t.Errorf("Kill: error %v, running = %t", err, p.Running())
	}
}
