package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/e2e/incumbent"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const (
	// ownNode has a driver of its own, and bareNode gets the vendor's driver pod.
	ownNode   = "own"
	skipLabel = "rebellions.ai/npu.deploy.skip"
)

// takeover is a cluster that runs the vendor's stand-in.
type takeover struct{ *guide }

var (
	userValues = []string{"--timeout=90s", "--set", "driver.enabled=true,driver.image.tag=3.0.0,driver.image.registry=example.com," +
		"driver.smd.image.registry=example.com,driver.upgradePolicy.autoUpgrade=true,operator.driverImageCheck=false"}
	throughDRA = []string{"--set", "devicePlugin.enabled=false,draKubeletPlugin.enabled=true"}
)

// TestTakeover follows docs/takeover.md. Each step starts where the last one ended.
func TestTakeover(t *testing.T) {
	bare, own := sim.Cards("1220", 4), sim.Cards("1220", 4)
	bare.Driver = sim.DriverNone
	v := takeover{&guide{Cluster: harness.StartBare(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: bareNode, Hardware: &bare, Labels: map[string]string{"feature.node.kubernetes.io/kernel-version.full": guideKernel}},
		{Name: ownNode, Hardware: &own},
	}})}}
	driver := incumbent.Driver{
		Node: bareNode, Pool: "atom-ubuntu22.04-" + guideKernel, Image: "example.com/rebellions/atom/rbln-driver:3.0.0-" + guideKernel + "-ubuntu22.04",
	}
	harness.Check(t, v.ImportDrivers(t.Context(), lab.DriverRelease{Version: "3.0.0", SMDImage: "example.com/rebellions/rbln-smd:3.0.0", DriverImages: []string{driver.Image}}))
	var err error
	v.program, err = tools.Helm(t.Context())
	harness.Check(t, err)
	v.kubectl(t, "apply", "--server-side", "--field-manager=rbln-npu-operator-crd", "-f", filepath.Join(v.vendorChart(), "crds"))
	v.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	incumbent.Run(t, v.Cluster, driver)
	v.helm(t, v.theirs("--install", "--create-namespace", "--set", "nfd.enabled=true")...)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{{"canary", v.testCanary}, {"device-plugin", v.testDevicePlugin}, {"rollback", v.testRollback}, {"dra", v.testDRA}} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (v takeover) vendorChart() string {
	return filepath.Join(v.Repository, "tests/e2e/incumbent/chart")
}

func (v takeover) theirs(more ...string) []string {
	return slices.Concat([]string{"upgrade", guideRelease, v.vendorChart()}, userValues, more)
}

func (v takeover) ours(more ...string) []string {
	return slices.Concat([]string{
		"upgrade", guideRelease, filepath.Join(v.Repository, "chart"),
		"--set", "operator.image.registry=example.com,operator.image.repository=rbln/rbln-npu-operator,operator.image.tag=dev",
	}, userValues, more)
}

func (v takeover) expectStop(t *testing.T, reason string, more ...string) {
	t.Helper()
	if out, err := v.tryHelm(t, v.ours(more...)...); err == nil || !strings.Contains(out, reason) {
		t.Fatalf("the upgrade should have stopped with %q: %v\n%s", reason, err, out)
	}
}

// seen returns the NPUs that a container has, after checking that its group is exactly those.
func (v takeover) seen(t *testing.T, ns *harness.Namespace, pod string, count int) harness.NPUs {
	t.Helper()
	npus := harness.NPUs{Node: ns.Pod(pod).Spec.NodeName}
	report := ns.Probe(pod, "main")
	for _, device := range v.Hardware(t, npus.Node).Devices() {
		for _, has := range report.NPUs {
			if has.Number() == device.Number.String() {
				npus.Addresses = append(npus.Addresses, device.Address)
			}
		}
	}
	expectCount(t, npus, count, npus.Node)
	ns.ExpectNPUs(pod, "main", npus)
	return npus
}

// limits runs a pod once the node's plugin serves.
func (v takeover) limits(t *testing.T, ns *harness.Namespace, name, node string, count int) harness.NPUs {
	t.Helper()
	v.awaitOutput(t, []string{"get", "node", node, `-o=jsonpath={.status.allocatable.rebellions\.ai/npu}`}, "4")
	ns.Run(harness.Pod(name, node, harness.Limited("main", harness.Resource, count)))
	return v.seen(t, ns, name, count)
}

// awaitVendorPlugin waits until the kubelet has the vendor's IDs for all of a node's chips.
func (v takeover) awaitVendorPlugin(t *testing.T, node string) {
	t.Helper()
	harness.Eventually(t, "the vendor's plugin and toolkit on "+node, func(context.Context) error {
		data, err := os.ReadFile(v.Node(node).Root() + harness.KubeletCheckpoint)
		_, registered, _ := strings.Cut(string(data), "RegisteredDevices")
		if err == nil && strings.Count(registered, `"rbln`) != 4 {
			return fmt.Errorf("the kubelet has %s", registered)
		} else if err == nil {
			_, err = os.Stat(v.Node(node).Root() + "/run/cdi/rbln.yaml")
		}
		return err
	})
}

func (v takeover) awaitHolders(t *testing.T, node string, api v1alpha1.API, holders string) {
	t.Helper()
	v.awaitOutput(t, []string{"get", "rblnnode", node, `-o=jsonpath={.status.conditions[?(@.type=="Ready")].reason} {.status.api} {.status.holders[*].kind} {.status.holders[*].name}`},
		strings.TrimSpace(fmt.Sprint("Ready ", api, " ", holders)))
}

func expectApart(t *testing.T, a, b harness.NPUs) {
	t.Helper()
	if slices.ContainsFunc(a.Addresses, func(address string) bool { return slices.Contains(b.Addresses, address) }) {
		t.Errorf("two pods have %v and %v", a, b)
	}
}

func (v takeover) preflight(t *testing.T, ns *harness.Namespace) {
	template, err := os.ReadFile(filepath.Join(v.Repository, "demo/preflight/pod.yaml"))
	harness.Check(t, err)
	fill := strings.NewReplacer("PREFLIGHT_NODE", ownNode, "PREFLIGHT_IMAGE", "example.com/rbln/rbln-npu-operator:dev")
	harness.Check(t, v.Apply(t.Context(), ns.Name, fill.Replace(string(template))))
	v.awaitOutput(t, []string{"get", "pod", "rbln-preflight", "-n", ns.Name, "-o=jsonpath={.status.phase}"}, "Succeeded")
	if report := v.kubectl(t, "logs", "rbln-preflight", "-n", ns.Name); strings.Count(report, "pod "+ns.Name+"/old") != 2 {
		t.Errorf("preflight does not show the pod on two chips:\n%s", report)
	}
}

func (v takeover) testCanary(t *testing.T) {
	ns := v.Namespace(t)
	v.awaitVendorPlugin(t, ownNode)
	old := v.limits(t, ns, "old", ownNode, 2)
	v.preflight(t, ns)
	template, err := os.ReadFile(filepath.Join(v.Repository, "demo/canary/canary.yaml"))
	harness.Check(t, err)
	manifest := filepath.Join(t.TempDir(), "canary.yaml")
	fill := strings.NewReplacer("CANARY_NODE", ownNode, "CANARY_IMAGE", "example.com/rbln/rbln-npu-operator:dev", "CANARY_API", "device-plugin")
	harness.Check(t, os.WriteFile(manifest, []byte(fill.Replace(string(template))), 0o644))
	crd := filepath.Join(v.Repository, "chart/crds/rebellions.ai_rblnnodes.yaml")
	v.kubectl(t, "create", "-f", crd)
	v.kubectl(t, "wait", "--for=condition=Established", "-f", crd)
	v.kubectl(t, "apply", "-f", manifest)
	v.awaitOutput(t, []string{"get", "rblnnode", ownNode, `-o=jsonpath={.status.conditions[?(@.type=="Ready")].reason}`}, "TakingOver")

	v.kubectl(t, "label", "node", ownNode, skipLabel+"=true")
	v.awaitHolders(t, ownNode, v1alpha1.APIDevicePlugin, "Pod old")
	fresh := v.limits(t, ns, "new", ownNode, 2)
	expectApart(t, old, fresh)
	expectEquipped(t, ns, "new", "main", fresh)
	v.awaitVendorPlugin(t, bareNode)

	v.kubectl(t, "patch", "rblnnode", ownNode, "--type=merge", `-p={"spec":{"withdrawal":"the canary ends"}}`)
	ns.Delete("old", "new")
	v.kubectl(t, "wait", "rblnnode", ownNode, "--for=condition=Withdrawn", "--timeout=90s")
	v.kubectl(t, "delete", "-f", manifest)
	v.kubectl(t, "delete", "-f", crd)
	v.kubectl(t, "label", "node", ownNode, skipLabel+"-")
	v.awaitVendorPlugin(t, ownNode)
	v.limits(t, ns, "back", ownNode, 4)
}

func (v takeover) testDevicePlugin(t *testing.T) {
	ns := v.Namespace(t)
	v.awaitVendorPlugin(t, bareNode)
	old := v.limits(t, ns, "old", bareNode, 2)
	host := v.Hardware(t, bareNode)
	loads, started := host.ModuleLoads(), ns.AwaitRunning("old", "main", "")
	v.expectStop(t, "would remove Node Feature Discovery")
	v.helm(t, v.theirs()...)
	v.expectStop(t, "pod "+ns.Name+"/old has rebellions.ai/npu from the device plugin", throughDRA...)
	v.expectStop(t, "the nodes run the driver 3.0.0", "--set", "driver.image.tag=3.2.2")

	v.helm(t, v.ours()...)
	v.awaitHolders(t, bareNode, v1alpha1.APIDevicePlugin, "Pod old")
	v.AwaitReady(t)
	v.awaitOutput(t, []string{"get", "rblndriver", "-o=jsonpath={.items[*].status.state} {.items[*].status.readyNodes}"}, "ready 1")
	v.awaitOutput(t, []string{"get", "daemonsets", "-n", harness.SystemNamespace, "-o=name"},
		"daemonset.apps/rbln-driver-atom-ubuntu22.04-"+guideKernel, "daemonset.apps/rbln-driver-smd", "daemonset.apps/rbln-node")
	harness.Check(t, differs(started, ns.AwaitRunning("old", "main", "")))
	harness.Check(t, differs(loads, host.ModuleLoads()))
	ns.ExpectNPUs("old", "main", old)

	expectApart(t, old, v.limits(t, ns, "new", bareNode, 2))
	v.survive(t, ns, old)
	// The kubelet gives the next pod the old one's chips under the vendor's IDs.
	ns.Create(harness.Pod("heir", bareNode, harness.Limited("main", harness.Resource, 1)))
	ns.AwaitUnschedulable("heir")
	ns.Delete("old")
	ns.AwaitReady("heir")
	heir := v.seen(t, ns, "heir", 1)
	expectApart(t, heir, v.seen(t, ns, "new", 2))
	expectEquipped(t, ns, "heir", "main", heir)
	ns.Delete("heir", "new")
	v.ExpectNothingLeft(t, bareNode)
}

// survive restarts the kubelet and then the old pod's container, which must get its chips and our libraries.
func (v takeover) survive(t *testing.T, ns *harness.Namespace, old harness.NPUs) {
	t.Helper()
	harness.Check(t, v.Node(old.Node).RestartKubelet(t.Context()))
	ns.AwaitReachable("old", "main")
	ns.AwaitRunning("old", "main", ns.Stop("old", "main"))
	expectEquipped(t, ns, "old", "main", old)
}

func (v takeover) testRollback(t *testing.T) {
	v.kubectl(t, "label", "nodes", "--all", skipLabel+"=true")
	v.awaitOutput(t, []string{"get", "rblnnodes", "-o=name"})
	v.helm(t, "rollback", guideRelease)
	v.kubectl(t, "rollout", "status", "deployment/controller-manager", "-n", harness.SystemNamespace, "--timeout=90s")
	v.kubectl(t, "delete", "daemonsets", "-n", harness.SystemNamespace, "-l", "app.kubernetes.io/name=rbln-npu-operator")
	v.kubectl(t, "label", "nodes", "--all", skipLabel+"-")
	v.awaitVendorPlugin(t, ownNode)
	v.limits(t, v.Namespace(t), "back", ownNode, 4)
}

func (v takeover) testDRA(t *testing.T) {
	v.helm(t, v.theirs(throughDRA...)...)
	ns := v.Namespace(t)
	ns.Claim("old", harness.Request("npus", 2))
	ns.Run(harness.Pod("old", ownNode, harness.Container("main", "old")))
	old, started := v.seen(t, ns, "old", 2), ns.AwaitRunning("old", "main", "")
	v.expectStop(t, "pod "+ns.Name+"/old (claim old) has NPUs through DRA")

	v.helm(t, v.ours(throughDRA...)...)
	v.awaitHolders(t, ownNode, v1alpha1.APIDRA, "Claim old")
	harness.Check(t, differs(started, ns.AwaitRunning("old", "main", "")))
	ns.ExpectNPUs("old", "main", old)
	ns.Claim("new", harness.Request("npus", 2))
	ns.Run(harness.Pod("new", ownNode, harness.Container("main", "new")))
	expectApart(t, old, v.seen(t, ns, "new", 2))
	ns.Claim("heir", harness.Request("npus", 2))
	ns.Create(harness.Pod("heir", ownNode, harness.Container("main", "heir")))
	ns.AwaitUnschedulable("heir")
	v.survive(t, ns, old)
	ns.Delete("old")
	ns.AwaitReady("heir")
	expectEquipped(t, ns, "heir", "main", old)
	ns.Delete("heir", "new")
	v.ExpectNothingLeft(t, ownNode)
}
