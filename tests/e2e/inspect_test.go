package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// awaitPlugin waits until `kubectl rbln` exits with a status and prints a match for each pattern.
func awaitPlugin(t *testing.T, c *harness.Cluster, args string, status int, patterns ...string) {
	t.Helper()
	harness.Eventually(t, "kubectl rbln "+args, func(context.Context) error {
		command := c.PluginCommand(t, strings.Fields(args)...)
		out, err := command.CombinedOutput()
		if command.ProcessState.ExitCode() != status || strings.Contains(string(out), "\x1b") {
			return errors.Join(err, fmt.Errorf("want the status %d and no colour in\n%s", status, out))
		}
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).Match(out) {
				return fmt.Errorf("nothing matches %q in\n%s", pattern, out)
			}
		}
		return nil
	})
}

// testStatusAndDoctor needs both nodes idle, and shortHoldDown.
func testStatusAndDoctor(t *testing.T, c *harness.Cluster, dra, plugin npuNode) {
	ns := c.Namespace(t)
	dra.create(ns, "claims", 2)
	plugin.create(ns, "limits", 1)
	claimed, limited := dra.await(t, ns, "claims", 2), plugin.await(t, ns, "limits", 1)

	awaitPlugin(t, c, "status", 0, `2 nodes, 36 NPUs: 33 free, 3 held`,
		dra.name+` +RBLN-CA25 +dra +Ready +30/32 +16 +(\[[.#]{4}\]){8}\n`, plugin.name+` +RBLN-CR13 +device-plugin +Ready +3/4 +2 `)
	awaitPlugin(t, c, "status "+dra.name, 0, harness.DeviceName(claimed.Addresses[1])+` .* held +claim `+ns.Name+`/claims, pod claims\n`)
	awaitPlugin(t, c, "status "+plugin.name, 0, harness.DeviceName(limited.Addresses[0])+` .* held +pod `+ns.Name+`/limits\n`)
	awaitPlugin(t, c, "status -n "+ns.Name, 0, `Namespace `+ns.Name+` holds 3 NPUs`)
	awaitPlugin(t, c, "usage -n "+ns.Name, 0, ns.Name+` +none +3 +0 +0 +16\n`)
	awaitPlugin(t, c, "status absent", 1, `no NPU node "absent"`)
	awaitPlugin(t, c, "status --as nobody", 1, `you may not read rblnnodes`)
	awaitPlugin(t, c, "__complete status ca", 0, `^`+dra.name+`\n:4\n`)
	var selected struct{ Summary struct{ NPUs int } }
	harness.Check(t, json.Unmarshal([]byte(c.Plugin(t, "status", "-o", "json", "-l", apiLabel+"=device-plugin")), &selected))
	harness.Check(t, differs(4, selected.Summary.NPUs))
	awaitPlugin(t, c, "doctor", 0, `2 NPU nodes .* 0 faults, 0 warnings`)

	setStatus := func(status sim.Status) {
		harness.Check(t, c.Hardware(t, dra.name).SetStatus(claimed.Addresses[0], status))
	}
	setStatus(sim.Fault)
	awaitPlugin(t, c, "status", 0, `1 faulty`, `CHIPS\n`+dra.name+` .* NPUUnhealthy .*X`)
	bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
	awaitPlugin(t, c, "doctor --bundle "+bundle, 1, `FAULT faulty-npu.*\n +node/`+dra.name+`: `+harness.DeviceName(claimed.Addresses[0]), `: 1 fault,`)
	for member, want := range map[string]string{
		"*/logs/*/rbln-node.log":     harness.DeviceName(claimed.Addresses[0]),
		"*/resources/events.yaml":    "involvedObject",
		"*/resources/rblnnodes.yaml": "NPUUnhealthy",
		"*/resources/pods.yaml":      "name: HEALTH_HOLD_DOWN\n      value: REDACTED",
	} {
		if out, err := exec.Command("tar", "-xzOf", bundle, "--wildcards", member).CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%q is missing from the bundle's %s: %v\n%s", want, member, err, out)
		}
	}
	setStatus(sim.Ready)
	awaitPlugin(t, c, "doctor", 0, `0 faults`)
}

// testDoctorKnowsTheRelease needs the default release, whose kubelet has a bug that later ones lack.
func testDoctorKnowsTheRelease(t *testing.T, c *harness.Cluster) {
	awaitPlugin(t, c, "doctor", 0, `WARNING kubernetes-release: .* two claims`)
}
