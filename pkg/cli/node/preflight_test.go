package node

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/node/preflight"
	"rbln-npu-operator/tests/sim"
)

func TestPreflight(t *testing.T) {
	h := sim.NewHost(t, sim.Cards("1220", 2))
	t.Setenv("EXERCISE", "rbln0")
	// A pod's log has both streams.
	run := func(args ...string) ([]byte, error) {
		var log strings.Builder
		command := newCommand()
		command.SetOut(&log)
		command.SetErr(&log)
		command.SetArgs(append([]string{"preflight", "--host-root", h.Root()}, args...))
		err := command.Execute()
		return []byte(log.String()), err
	}

	var report preflight.Report
	file := filepath.Join(t.TempDir(), "capture.json")
	log, err := run("-o", "JSON", "--capture", file)
	if err = errors.Join(err, json.Unmarshal(log, &report)); err != nil || !report.Servable || len(report.Devices) != 2 {
		t.Errorf("error %v, output %s", err, log)
	}
	saved, _ := os.ReadFile(file)
	if spec, err := sim.FromCapture(saved); err != nil || len(spec.Chips) != 2 {
		t.Errorf("the saved capture gives %+v, %v", spec, err)
	}
	if slices.Contains(h.Calls(), "group -d 63") {
		t.Error("a variable started an exercise")
	}
	if log, err := run("--exercise", "rbln1"); err != nil || !strings.Contains(string(log), "destroyed group 63") {
		t.Errorf("error %v, output %s", err, log)
	}
	for args, want := range map[string]string{
		"-o=yaml": "text or json", "--exercise=": "needs a device", "--exercise=rbln7": "has no device", "--capture=": "needs a file",
		"--capture=- --exercise=rbln0": "one after the other", "--host-root=" + t.TempDir(): "no sysfs below",
	} {
		if _, err := run(strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", args, err, want)
		}
	}

	if err := h.UnloadModule(); err != nil {
		t.Fatal(err)
	}
	log, err = run("--capture", "-")
	if spec, replayErr := sim.FromCapture(log); !errors.Is(err, errNotServable) || replayErr != nil || !spec.Unloaded {
		t.Errorf("with no module: error %v, and the log replays as %+v, %v", err, spec, replayErr)
	}
}
