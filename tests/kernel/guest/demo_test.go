//go:build kernel

package guest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
)

// TestDemo runs the commands behind `make demo` and `make demo-down`.
func TestDemo(t *testing.T) {
	var cgroups unix.Statfs_t
	if err := unix.Statfs("/sys/fs/cgroup", &cgroups); err != nil || cgroups.Type != unix.CGROUP2_SUPER_MAGIC {
		t.Fatalf("the guest has no cgroup v2 (error: %v)", err)
	}
	before := takeInventory(t)
	t.Cleanup(func() { harness.Check(t, lab.Down(lab.DefaultName)) })
	t.Log(run(t, "lab", "demo", "--image=example.com/rbln/rbln-npu-operator:dev"))

	c := harness.Attach(t, lab.DefaultName)
	t.Run("own-chip-only", func(t *testing.T) {
		ns := c.Namespace(t)
		ns.Claim("npu", harness.Request("npu", 1))
		ns.Run(harness.Pod("job", "", harness.Container("main", "npu")))
		ns.ExpectNPUs("job", "main", ns.Allocated("npu"))
	})

	if during := takeInventory(t); len(during.Processes) == 0 || len(during.ControlGroups) == 0 {
		t.Fatalf("the inventory does not see the running cluster: %+v", during)
	}
	run(t, "lab", "down")
	harness.Eventually(t, "nothing to be left", func(context.Context) error {
		if diff := cmp.Diff(before, takeInventory(t)); diff != "" {
			return errors.New("the machine has changed (-before +after):\n" + diff)
		}
		return nil
	})
}

// inventory is what a cluster could leave on the machine.
type inventory struct {
	// Processes are those of other PID namespaces, in which all of a cluster's run.
	Processes                                     []string
	ControlGroups, MountPoints, Links, LabFolders []string
}

func takeInventory(t *testing.T) inventory {
	glob := func(pattern string) []string {
		paths, err := filepath.Glob(pattern)
		harness.Check(t, err)
		return paths
	}
	found := inventory{
		ControlGroups: strings.Fields(run(t, "find", "/sys/fs/cgroup", "-ignore_readdir_race", "-name", "rbln-lab-*", "-prune")),
		MountPoints:   strings.Fields(run(t, "findmnt", "--list", "--noheadings", "--output=TARGET")),
		Links:         glob("/sys/class/net/*"),
		LabFolders:    glob("/root/.cache/rbln-lab/clusters/*"),
	}
	// systemd mounts binfmt_misc when anything first looks at it.
	found.MountPoints = slices.Compact(slices.Sorted(slices.Values(found.MountPoints)))
	hasTwoPIDs := regexp.MustCompile(`(?m)^NSpid:\t\d+\t`)
	for _, file := range glob("/proc/[0-9]*/status") {
		if status, _ := os.ReadFile(file); hasTwoPIDs.Match(status) { // The process may have just ended.
			name, _, _ := strings.Cut(string(status), "\n")
			found.Processes = append(found.Processes, name)
		}
	}
	return found
}
