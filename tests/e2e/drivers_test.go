package e2e_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

// TestDrivers takes two nodes without a driver through several versions. Each step starts where
// the last one ended, so the first failure ends the test.
func TestDrivers(t *testing.T) {
	f := startFleet(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T, *fleet)
	}{
		{"install", testDriverInstall},
		{"older-image", testOlderImage},
		{"by-hand", testUpgradeByHand},
		{"same-driver", testSameDriver},
		{"skipped", testSkippedNodeComesBack},
		{"rollout", testRollout},
		{"bad-version", testBadVersion},
		{"reboot", testUpgradeWithReboot},
		{"rds", testRDS},
		{"host-driver", testHostDriverLeftAlone},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, f) }) {
			return
		}
	}
	f.ExpectNothingLeft(t, managedNodes...)
}

func startFleet(t *testing.T) *fleet {
	f := startBareFleet(t)
	harness.Check(t, f.Apply(t.Context(), "default", stateGate))
	f.Install(t, driverValues(firstVersion)...)
	return f
}

// startBareFleet returns nodes that have the driver images, and no chart.
func startBareFleet(t *testing.T) *fleet {
	atom, rebel, installed := sim.Cards("1220", 8), sim.CR13x4(), sim.Cards("1220", 2)
	atom.Driver, rebel.Driver = sim.DriverNone, sim.DriverNone
	installed.DriverVersion = hostVersion
	f := &fleet{Cluster: harness.StartBare(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: claimsNode, Hardware: &atom},
		{Name: limitsNode, Hardware: &rebel, Labels: map[string]string{"rebellions.ai/npu.api": "device-plugin"}},
		{Name: hostDriverNode, Hardware: &installed},
	}})}
	t.Cleanup(func() {
		if t.Failed() {
			out, err := f.Kubectl(context.Background(), "get", "rblndrivers,rblnnodes", "--output=yaml")
			t.Log(out, err)
		}
	})
	// The machine's own kernel may have a name that no image tag can hold.
	for _, node := range managedNodes {
		f.kubectl(t, "label", "node", node, "feature.node.kubernetes.io/kernel-version.full="+fleetKernel)
	}
	var releases []lab.DriverRelease
	for _, version := range []string{firstVersion, secondVersion, thirdVersion, badVersion} {
		release := lab.DriverRelease{Version: version, Broken: version == badVersion, SMDImage: "example.com/rebellions/rbln-smd:" + version}
		release.KeepsState = version != firstVersion
		for _, family := range []string{"atom", "rebel100"} {
			release.DriverImages = append(release.DriverImages,
				fmt.Sprintf("example.com/rebellions/%s/rbln-driver:%s-%s-ubuntu22.04", family, version, fleetKernel))
		}
		releases = append(releases, release)
	}
	harness.Check(t, f.ImportDrivers(t.Context(), releases...))
	return f
}

func testDriverInstall(t *testing.T, f *fleet) {
	f.awaitVersion(t, firstVersion)
	f.AwaitReady(t)

	var sets appsv1.DaemonSetList
	harness.Check(t, f.API.List(t.Context(), &sets, client.InNamespace(harness.SystemNamespace)))
	got := map[string]int32{}
	for _, set := range sets.Items {
		if strings.HasPrefix(set.Name, "rbln-driver") {
			got[set.Name] = set.Status.DesiredNumberScheduled
		}
	}
	want := map[string]int32{
		"rbln-driver-atom-ubuntu22.04-" + fleetKernel: 1, "rbln-driver-rebel100-ubuntu22.04-" + fleetKernel: 1, "rbln-driver-smd": 2,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("nodes of each DaemonSet (-want +got):\n%s", diff)
	}

	table := f.kubectl(t, "get", "rblndrivers.rebellions.ai")
	if words := strings.Fields(table); len(words) != 10 || strings.Join(words[:9], " ") != "NAME STATUS READY DESIRED AGE rbln-driver ready 2 2" {
		t.Errorf("kubectl get rblndrivers prints:\n%s", table)
	}
	if state := f.kubectl(t, "get", "rblndriver", "-o", "jsonpath={.items[*].status.state}"); state != "ready" {
		t.Errorf("status.state is %q, want ready", state)
	}
	if f.Hardware(t, claimsNode).UnloadModule() == nil {
		t.Fatal("RSMD does not keep the module busy, so no upgrade below would have to stop it")
	}
	f.runHolders(t).expectServed(firstVersion)
}

// testOlderImage ends the driver's container on one node and its pod on the other. The stand-in fails over a busy module.
func testOlderImage(t *testing.T, f *fleet) {
	h, loads := f.runHolders(t), f.moduleLoads(t)
	crashed, err := f.ReadyPod(t.Context(), harness.DriverComponent, claimsNode)
	harness.Check(t, err)
	deleted, err := f.ReadyPod(t.Context(), harness.DriverComponent, limitsNode)
	harness.Check(t, err)
	f.Kill(t, crashed)
	harness.Check(t, f.API.Delete(t.Context(), deleted))
	for node, holder := range map[string]string{claimsNode: claimName, limitsNode: limitsPod} {
		f.awaitWaiting(t, node, h.Name+"/"+holder)
		f.awaitWaiting(t, node, "has not said that it can start over a loaded module")
	}
	h.expectServed(firstVersion)
	h.Delete(claimPod, limitsPod)
	f.awaitVersion(t, firstVersion)
	for node, now := range f.moduleLoads(t) {
		if now != loads[node]+1 {
			t.Errorf("the loads of the module on %s went from %d to %d, want one more", node, loads[node], now)
		}
	}
}

func testSameDriver(t *testing.T, f *fleet) {
	h := f.runHolders(t)
	history, loads := f.record(t), f.moduleLoads(t)

	mounts := f.driverMounts(t, claimsNode)
	f.crashDriver(t, claimsNode)
	if now := f.driverMounts(t, claimsNode); now <= mounts {
		t.Errorf("the driver's root has %d mounts after a restart, want more than %d", now, mounts)
	}
	h.expectServed(secondVersion)

	f.deleteDriverPods(t)
	f.awaitVersion(t, secondVersion)
	if now := f.driverMounts(t, claimsNode); now != mounts {
		t.Errorf("the driver's root has %d mounts under a new pod, want %d as at first", now, mounts)
	}
	h.expectServed(secondVersion)

	// This changes the pod templates of the agent, the driver and RSMD, with evictions allowed.
	f.Upgrade(t, driverValues(secondVersion, slices.Concat(automatic, []string{
		"podDefaults.labels.release=next", "driver.tolerations[0].key=example.com/other", "driver.tolerations[0].operator=Exists",
	})...)...)
	harness.Eventually(t, "the agents to be replaced", func(ctx context.Context) error {
		for _, node := range managedNodes {
			if pod, err := f.ReadyPod(ctx, "rbln-node", node); err != nil {
				return err
			} else if pod.Labels["release"] != "next" {
				return fmt.Errorf("%s has the old one", node)
			}
		}
		return nil
	})
	f.awaitVersion(t, secondVersion)
	f.deleteDriverPods(t) // Their successors have the new template.
	f.awaitVersion(t, secondVersion)
	h.expectServed(secondVersion)

	if diff := cmp.Diff(loads, f.moduleLoads(t)); diff != "" {
		t.Errorf("loads of the module (-before +after):\n%s", diff)
	}
	if history.mostClosed() > 0 {
		t.Errorf("a node was closed; the states were %v and %v", history.statesOf(claimsNode), history.statesOf(limitsNode))
	}
}

func testUpgradeByHand(t *testing.T, f *fleet) {
	h := f.runHolders(t)
	loads := f.moduleLoads(t)
	f.Upgrade(t, driverValues(secondVersion)...)
	for _, node := range managedNodes {
		f.awaitWaiting(t, node, "delete")
	}
	f.awaitTemplates(t, secondVersion)
	f.deleteDriverPods(t)

	for node, holder := range map[string]string{claimsNode: claimName, limitsNode: limitsPod} {
		f.awaitWaiting(t, node, h.Name+"/"+holder)
		var report v1alpha1.RBLNNode
		harness.Check(t, f.API.Get(t.Context(), client.ObjectKey{Name: node}, &report))
		if report.Spec.Withdrawal == "" || meta.IsStatusConditionTrue(report.Status.Conditions, v1alpha1.NodeWithdrawn) {
			t.Errorf("%s is not being withdrawn: %+v, %+v", node, report.Spec, report.Status.Conditions)
		}
	}
	harness.Eventually(t, "the nodes to offer nothing", f.offerNothing)
	expectWhyUpgrade(t, f.Cluster, h.Name+"/", npuNode{claimsNode, v1alpha1.APIDRA}, npuNode{limitsNode, v1alpha1.APIDevicePlugin})
	f.ThroughPasses(t, managedNodes, "the old module to stay", func(context.Context) error {
		if now := f.moduleLoads(t); !cmp.Equal(now, loads) {
			return fmt.Errorf("its loads went from %v to %v", loads, now)
		}
		return f.moduleIs(firstVersion, managedNodes...)
	})
	h.expectServed(firstVersion)

	const pid = 424242
	host := f.Hardware(t, claimsNode)
	harness.Check(t, host.StartProcess(h.claimed.Addresses[0], pid))
	h.Delete(claimPod, limitsPod)
	f.awaitWaiting(t, claimsNode, fmt.Sprint(pid))
	harness.Check(t, f.moduleIs(firstVersion, claimsNode))
	harness.Check(t, host.StopProcess(pid))

	f.awaitVersion(t, secondVersion)
	f.runHolders(t).expectServed(secondVersion)
}

func testHostDriverLeftAlone(t *testing.T, f *fleet) {
	node := f.node(t, hostDriverNode)
	if deploy, owner := node.Labels["rebellions.ai/npu.deploy.driver"], node.Labels["rebellions.ai/npu.driver.owner"]; deploy != "pre-installed" || owner != "" {
		t.Errorf("npu.deploy.driver is %q and the owner %q, want pre-installed and none", deploy, owner)
	}
	if state := node.Labels[upgradeState]; state != "" || isClosed(node) {
		t.Errorf("the node has the upgrade state %q and the spec %+v", state, node.Spec)
	}
	for _, component := range []string{harness.DriverComponent, harness.SMDComponent} {
		pods, err := f.ComponentPods(t.Context(), component, hostDriverNode)
		harness.Check(t, err)
		if len(pods) > 0 {
			t.Errorf("the node has pod %s", pods[0].Name)
		}
	}
	if loads := f.Hardware(t, hostDriverNode).ModuleLoads(); loads != 1 {
		t.Errorf("the module was loaded %d times, want only at boot", loads)
	}
	if _, err := os.Stat(f.Node(hostDriverNode).Root() + sim.DriverRoot); err == nil {
		t.Errorf("a driver pod has made %s", sim.DriverRoot)
	}
	harness.Check(t, f.moduleIs(hostVersion, hostDriverNode))

	n := f.Namespace(t)
	n.Claim("npu", harness.Request("npu", 1))
	n.Run(harness.Pod("job", hostDriverNode, harness.Container("main", "npu")))
	n.ExpectNPUs("job", "main", n.Allocated("npu"))
}

func (f *fleet) offerNothing(ctx context.Context) error {
	published, err := f.Slices(ctx, claimsNode)
	if err != nil {
		return err
	}
	for _, slice := range published {
		if len(slice.Spec.Devices) > 0 {
			return fmt.Errorf("%s publishes %d devices", claimsNode, len(slice.Spec.Devices))
		}
	}
	var node corev1.Node
	if err := f.API.Get(ctx, client.ObjectKey{Name: limitsNode}, &node); err != nil {
		return err
	}
	// What the holder has may still be counted.
	if count := node.Status.Allocatable[harness.Resource]; count.Value() > heldNPUs {
		return fmt.Errorf("%s has %s allocatable", limitsNode, &count)
	}
	return nil
}
