//go:build kernel

package guest_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab/probe"
)

const (
	classDir  = "/sys/class/rebellions"
	driverDir = "/sys/bus/pci/drivers/rebellions"
	chipCount = 8
)

// chip is an NPU as the kernel shows it.
type chip struct {
	address, dir string
	// number and groupNumber are MAJOR:MINOR of its node and of its RSD group's.
	number, groupNumber string
}

func readChips(t *testing.T) (chips []chip) {
	t.Helper()
	dirs, err := filepath.Glob(classDir + "/rbln*")
	harness.Check(t, err)
	for _, dir := range dirs {
		chips = append(chips, chip{
			address: readText(t, dir+"/pci_addr"), dir: dir, number: readText(t, dir+"/dev"),
			groupNumber: readText(t, classDir+"/rsd"+readText(t, dir+"/standin_group")+"/dev"),
		})
	}
	return chips
}

func writeSysfs(t *testing.T, file, value string) {
	t.Helper()
	harness.Check(t, os.WriteFile(file, []byte(value), 0))
}

// holder is a running pod with the container "main".
type holder struct {
	ns        *harness.Namespace
	pod       string
	addresses []string
}

func (h holder) containerID() string {
	return harness.StatusOf(h.ns.Pod(h.pod), "main").ContainerID
}

// expectOwnChips checks that the container has its chips, in a group of their own, with the driver's library, and that
// the kernel lets it open those and no other node of the driver. It returns the numbers of its nodes.
func (h holder) expectOwnChips(t *testing.T) (own []string) {
	t.Helper()
	report := h.ns.Probe(h.pod, "main")
	if report.Group == nil || report.LibraryError != "" {
		t.Fatalf("%s has no group or no library:\n%s", h.pod, report)
	}
	var seen []string
	for _, node := range append(report.NPUs, *report.Group) {
		seen = append(seen, node.Number())
		if node.Open != probe.Allowed {
			t.Errorf("%s: opening %s: %s", h.pod, node.Path, node.Open)
		}
	}

	own = []string{report.Group.Number()}
	others := []string{readText(t, classDir+"/rsd0/dev")}
	for _, chip := range readChips(t) {
		isOwn := slices.Contains(h.addresses, chip.address)
		if isInGroup := chip.groupNumber == report.Group.Number(); isInGroup != isOwn {
			t.Errorf("%s has the chips %v and the group %s, but %s is in the group %s", h.pod, h.addresses, own[0], chip.address, chip.groupNumber)
		}
		if isOwn {
			own = append(own, chip.number)
		} else {
			others = append(others, chip.number, chip.groupNumber)
		}
	}
	slices.Sort(own)
	slices.Sort(seen)
	if diff := cmp.Diff(own, seen); diff != "" || len(own) != len(h.addresses)+1 {
		t.Errorf("%s: the nodes of %v (-want +got):\n%s", h.pod, h.addresses, diff)
	}

	answers := strings.Fields(h.ns.Exec(h.pod, "main", append([]string{"npu-probe", "open"}, others...)...))
	if !slices.Equal(answers, slices.Repeat([]string{string(probe.Denied)}, len(others))) {
		t.Errorf("%s: opening the other devices %v gave %v", h.pod, others, answers)
	}
	return own
}
