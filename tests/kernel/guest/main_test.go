//go:build kernel

// Package guest_test tries the shipped image and chart on a machine with systemd and cgroup v2.
// It changes that machine, so it runs only in the guest of `make test-kernel`.
package guest_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
)

func TestMain(m *testing.M) {
	if !lab.InVirtualMachine() {
		fmt.Println("These tests change the machine: run them with `make test-kernel`.")
		os.Exit(1)
	}
	harness.Main(m)
}

// run returns the output of a command, which must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out)
}

func readText(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	harness.Check(t, err)
	return strings.TrimSpace(string(text))
}
