package e2e_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

// TestUpgradeFromTheLastRelease upgrades to this tree and rolls back, each time under pods that the other side started.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	released := harness.ReleasedTree(t)
	f := startBareFleet(t)
	f.InstallReleased(t, released, driverValues(firstVersion)...)
	for _, step := range []struct {
		name   string
		change func(testing.TB)
	}{
		{"upgrade", f.UpgradeFromReleased},
		{"rollback", f.rollBack},
	} {
		if !t.Run(step.name, func(t *testing.T) { testChangeOfRelease(t, f, step.change) }) {
			return
		}
	}
}

// rollBack also removes the hook's files. The last release does not know them, so they would stay until a reboot.
func (f *fleet) rollBack(t testing.TB) {
	f.RollBackToReleased(t)
	expectNoWebhooks(t, f.Cluster)
	harness.Check(t, os.RemoveAll(f.Node(claimsNode).Root()+"/run/rbln-npu/claims"))
}

func testChangeOfRelease(t *testing.T, f *fleet, change func(testing.TB)) {
	const shapePod, convertedPod = "with-shape", "converted"
	f.awaitVersion(t, firstVersion)
	h := f.runHolders(t)
	h.Shape("--npus=2")
	h.Run(harness.PodFrom(shapePod, claimsNode, "npu-2"))
	h.containers[shapePod] = harness.StatusOf(h.Pod(shapePod), "main").ContainerID
	given := map[string]harness.NPUs{claimPod: h.claimed, limitsPod: h.limited, shapePod: h.Allocated(h.ClaimOf(shapePod))}
	// Only this tree has the webhook that converts limits, so such a pod starts before the rollback alone.
	if _, err := f.Kubectl(t.Context(), "get", "mutatingwebhookconfiguration", "rbln-admission"); err == nil {
		h.Run(limitsPodOn(convertedPod, claimsNode, 3))
		h.containers[convertedPod] = harness.StatusOf(h.Pod(convertedPod), "main").ContainerID
		given[convertedPod] = h.FromDRA(convertedPod, "main")
	}
	before := f.driverState(t)

	change(t)
	f.awaitVersion(t, firstVersion)
	for pod, npus := range given {
		h.expectPodServed(pod, npus, firstVersion)
		h.Stop(pod, "main")
	}
	for pod, npus := range given {
		h.containers[pod] = h.AwaitRunning(pod, "main", h.containers[pod])
		h.expectPodServed(pod, npus, firstVersion)
		if restarts := harness.StatusOf(h.Pod(pod), "main").RestartCount; restarts != 1 {
			t.Errorf("pod %s took %d restarts, want 1", pod, restarts)
		}
	}
	if diff := cmp.Diff(before, f.driverState(t)); diff != "" {
		t.Errorf("the drivers and groups (-before +after):\n%s", diff)
	}

	h.Delete(slices.Collect(maps.Keys(given))...)
	f.ExpectNothingLeft(t, managedNodes...)
}

// driverState describes, by node, what a change of release must leave alone.
func (f *fleet) driverState(t *testing.T) map[string][]string {
	t.Helper()
	state := map[string][]string{}
	for _, node := range managedNodes {
		host := f.Hardware(t, node)
		pod, err := f.ReadyPod(t.Context(), harness.DriverComponent, node)
		harness.Check(t, err)
		state[node] = []string{
			fmt.Sprintf("driver pod %s, restarted %d times", pod.UID, pod.Status.ContainerStatuses[0].RestartCount),
			fmt.Sprint("module loads: ", host.ModuleLoads()),
		}
		for _, device := range host.Devices() {
			number, _ := host.GroupNumber(device.Group)
			state[node] = append(state[node], fmt.Sprintf("%s in group %d (%s)", device.Address, device.Group, number))
		}
	}
	return state
}

// testReleasedPodExample runs the one whole manifest in the last release's docs. The chart's tests cover its demo/.
func testReleasedPodExample(t *testing.T, c *harness.Cluster) {
	page, err := os.ReadFile(filepath.Join(harness.ReleasedTree(t), "docs", "requesting.md"))
	harness.Check(t, err)
	manifest := strings.Replace(tools.YAMLBlocks(page)[0], "registry.example.com/serve:1", lab.ProbeImage, 1)
	ns := c.Namespace(t)
	harness.Check(t, c.Apply(t.Context(), ns.Name, manifest))
	ns.AwaitReady("serve")
	npus := ns.Allocated(ns.ClaimOf("serve"))
	expectCount(t, npus, 4, atomNode)
	ns.ExpectNPUs("serve", "serve", npus)
}
