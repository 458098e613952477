package lab

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

func buildLabCommand(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if err := tools.BuildOwn(t.Context(), dir, "rbln-npu-operator/tests/lab/cmd/lab"); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "lab")
}

func testHardwareCommands(t *testing.T, c *Cluster) {
	program := buildLabCommand(t)
	lab := func(args ...string) (string, error) {
		return output(exec.CommandContext(t.Context(), program, append([]string{"--name", c.config.Name}, args...)...))
	}
	host := must(c.Node("node1").Hardware())(t)
	chips := host.Devices()

	must(lab("fault", "node1", "RBLN1"))(t)
	must(lab("unplug", "node1", chips[3].Address))(t)
	if got := host.Devices(); len(got) != 3 || got[0].Status != sim.Ready || got[1].Status != sim.Fault {
		t.Errorf("the chips are %v, want three, the second with a fault", got)
	}
	must(lab("heal", "node1"))(t)
	if got := host.Devices(); len(got) != 4 || got[1].Status != sim.Ready {
		t.Errorf("the healed chips are %v, want four with no fault", got)
	}

	must(lab("load", "node1", "rbln0", "--memory=3Gi", "--utilization=73.5"))(t)
	if got := must(lab("on", "node1", "rbln-smi", "-j"))(t); !strings.Contains(got, "3221225472") || !strings.Contains(got, "73.5") {
		t.Errorf("rbln-smi does not show the load:\n%s", got)
	}

	for want, args := range map[string][]string{
		"one of rbln0, rbln1": {"fault", "node1", "rbln9"},
		"plain has no NPUs":   {"heal", "plain"},
	} {
		if _, err := lab(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("lab %v: %v, want %q", args, err, want)
		}
	}
}
