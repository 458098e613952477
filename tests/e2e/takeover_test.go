package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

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

// TestTakeover follows docs/operate/takeover.md. Each step starts where the last one ended.
func TestTakeover(t *testing.T) {
	bare, own := sim.Cards("1220", 4), sim.Cards("1220", 4)
	bare.Driver = sim.DriverNone
	const nfd = "feature.node.kubernetes.io/"
	features := map[string]string{
		nfd + "pci-1200_1eff.present": "true", nfd + "kernel-version.full": guideKernel,
		nfd + "system-os_release.ID": "ubuntu", nfd + "system-os_release.VERSION_ID": "22.04",
	}
	v := takeover{&guide{Cluster: harness.StartBare(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: bareNode, Hardware: &bare, Labels: features}, {Name: ownNode, Hardware: &own, Labels: features},
	}})}}
	driver := incumbent.Driver{
		Node: bareNode, Kernel: guideKernel, SMDImage: "example.com/rebellions/rbln-smd:3.0.0",
		Image: "example.com/rebellions/atom/rbln-driver:3.0.0-" + guideKernel + "-ubuntu22.04",
	}
	harness.Check(t, v.ImportDrivers(t.Context(), lab.DriverRelease{Version: "3.0.0", SMDImage: driver.SMDImage, DriverImages: []string{driver.Image}}))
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
	}{{"device-plugin", v.testDevicePlugin}, {"rollback", v.testRollback}, {"dra", v.testDRA}} {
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
	return v.release("upgrade", guideRelease, more...)
}

func (v takeover) release(verb, name string, more ...string) []string {
	return slices.Concat([]string{
		verb, name, filepath.Join(v.Repository, "chart"),
		"--set", "operator.image.registry=example.com,operator.image.repository=rbln/rbln-npu-operator,operator.image.tag=dev",
	}, userValues, more)
}

func (v takeover) expectStop(t *testing.T, reason string, args []string) {
	t.Helper()
	if out, err := v.tryHelm(t, args...); err == nil || !strings.Contains(out, reason) {
		t.Fatalf("helm %s should have stopped with %q: %v\n%s", args[0], reason, err, out)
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

// awaitHolders waits until a node serves through an API, with these holders, each as its kind and name.
func (v takeover) awaitHolders(t *testing.T, node string, api v1alpha1.API, want ...string) {
	t.Helper()
	harness.Eventually(t, "the holders of "+node, func(ctx context.Context) error {
		status, err := v.Status(ctx, node)
		if err != nil || status.API != api || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady) {
			return errors.Join(err, fmt.Errorf("it has the API %q and %+v", status.API, status.Conditions))
		}
		var got []string
		for _, holder := range status.Holders {
			got = append(got, fmt.Sprint(holder.Kind, " ", holder.Name))
		}
		slices.Sort(got)
		return differs(want, got)
	})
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
	fill := strings.NewReplacer(": NODE", ": "+ownNode, ": IMAGE", ": example.com/rbln/rbln-npu-operator:dev")
	harness.Check(t, v.Apply(t.Context(), ns.Name, fill.Replace(string(template))))
	v.awaitOutput(t, []string{"get", "pod", "rbln-preflight", "-n", ns.Name, "-o=jsonpath={.status.phase}"}, "Succeeded")
	if report := v.kubectl(t, "logs", "rbln-preflight", "-n", ns.Name); !strings.Contains(report, "while it is used by pod "+ns.Name+"/old") {
		t.Errorf("preflight does not show the pod's group:\n%s", report)
	}
}
