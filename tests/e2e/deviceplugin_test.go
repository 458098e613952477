package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

// TestDevicePlugin runs on the last release without DRA, with a custom kubelet root and the startup taint.
func TestDevicePlugin(t *testing.T) {
	c := testWithoutDRA(t, tools.KubernetesWithoutDRA, startOnCustomRoot)
	t.Run("agent-deletion", func(t *testing.T) { testAgentDeletion(t, c) })
	t.Run("agent-crash", func(t *testing.T) { testAgentCrash(t, c) })
	t.Run("family-names", func(t *testing.T) { testFamilyNames(t, c) })
}

// TestOldestKubernetes does the same with the chart's default values and a runtime that has no CDI.
func TestOldestKubernetes(t *testing.T) {
	c := testWithoutDRA(t, tools.OldestKubernetes, func(t *testing.T, config lab.Config) *harness.Cluster { return harness.Start(t, config) })
	t.Run("helm-upgrade", func(t *testing.T) { testHelmUpgradeUnderLoad(t, c) })
}

func testWithoutDRA(t *testing.T, version string, start func(*testing.T, lab.Config) *harness.Cluster) *harness.Cluster {
	atom, rebel := sim.CA25x8(), sim.CR13x4()
	rebel.Driver, rebel.Distro, rebel.Layout = sim.DriverContainer, sim.RHEL, sim.LayoutAccel
	c := start(t, lab.Config{Kubernetes: version, Nodes: []lab.NodeConfig{
		{Name: atomNode, Hardware: &atom}, {Name: rebelNode, Hardware: &rebel},
	}})
	awaitCapacity(t, c, harness.Resource, atomNode+" 32", rebelNode+" 4")
	together(t, c, "limits", []subtest{
		{"samples", func(t *testing.T, c *harness.Cluster) { testSamples(t, c, (*harness.Namespace).FromPlugin) }},
		{"one-card", testOneCard},
		{"init-container", testLongInitContainer},
		{"container-restart", testContainerRestart},
	})
	t.Run("nothing-left", func(t *testing.T) { c.ExpectNothingLeft(t, atomNode, rebelNode) })
	t.Run("replay", func(t *testing.T) { testReplay(t, c) })
	return c
}

// awaitCapacity waits for the rows of the documented command that shows each node's capacity.
func awaitCapacity(t *testing.T, c *harness.Cluster, name corev1.ResourceName, rows ...string) {
	t.Helper()
	harness.Eventually(t, "the nodes' capacity of "+string(name), func(ctx context.Context) error {
		out, err := c.Kubectl(ctx, "get", "nodes", "-o", "custom-columns=NAME:.metadata.name,NPUs:.status.capacity."+strings.ReplaceAll(string(name), ".", `\.`))
		if err != nil {
			return err
		}
		return differs("NAME NPUs "+strings.Join(rows, " "), strings.Join(strings.Fields(out), " "))
	})
}

// expectEquipped checks a container's NPUs, group and libraries.
func expectEquipped(t *testing.T, ns *harness.Namespace, pod, container string, npus harness.NPUs) {
	t.Helper()
	ns.ExpectNPUs(pod, container, npus)
	if report := ns.Probe(pod, container); report.LibraryVersion != sim.MLVersion || !slices.Contains(report.Tools, "rbln-smi") {
		t.Errorf("%s/%s lacks the driver's files:\n%s", pod, container, report)
	}
}

// testSamples runs demo/limits. given says which NPUs a container was to get.
func testSamples(t *testing.T, c *harness.Cluster, given func(ns *harness.Namespace, pod, container string) harness.NPUs) {
	ns := c.Namespace(t)
	_, err := c.Kubectl(t.Context(), "apply", "--namespace="+ns.Name, "--filename="+filepath.Join(c.Repository, "demo", "limits"))
	harness.Check(t, err)
	for pod, count := range map[string]int{"four-npus": 4, "limits-by-product": 1, "limits-by-family": 1} {
		node := ns.AwaitReady(pod).Spec.NodeName
		if pod != "four-npus" {
			node = atomNode
		}
		npus := given(ns, pod, "main")
		expectCount(t, npus, count, node)
		expectEquipped(t, ns, pod, "main", npus)
	}
}

func testOneCard(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	// With a card broken into, the next four in order would span two.
	ns.Run(harness.Pod("small", atomNode, harness.Limited("main", harness.Resource, 1)))
	ns.Run(harness.Pod("large", atomNode, harness.Limited("main", harness.Resource, 4), harness.Container("bystander")))
	npus := ns.FromPlugin("large", "main")
	expectCount(t, npus, 4, atomNode)
	expectEquipped(t, ns, "large", "main", npus)
	ns.ExpectNPUs("large", "bystander", harness.None(atomNode))
	cards := map[string]bool{}
	for _, chip := range c.Hardware(t, atomNode).Spec().Chips {
		if slices.Contains(npus.Addresses, chip.Address) {
			cards[chip.Serial] = true
		}
	}
	if len(cards) != 1 {
		t.Errorf("%v are on the cards %v, want one", npus.Addresses, cards)
	}
	// This also shows that ExpectNothingLeft looks in the right places.
	harness.Eventually(t, "the pods' links and names", func(ctx context.Context) error {
		got, err := c.Traces(ctx, atomNode)
		if err == nil && (len(got.Links) < 2 || !slices.Contains(got.Holders, "Pod "+ns.Name+"/large")) {
			err = fmt.Errorf("there is %+v", got)
		}
		return err
	})
}

func testLongInitContainer(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	pod := harness.Pod("job", atomNode, harness.Limited("main", harness.Resource, 2))
	pod.Spec.InitContainers = []corev1.Container{harness.Limited("init", harness.Resource, 4)}
	ns.Create(pod)
	ns.AwaitRunning("job", "init", "")
	first, host := ns.FromPlugin("job", "init"), c.Hardware(t, atomNode)
	expectCount(t, first, 4, atomNode)
	// The kubelet does not list an init container's devices, so they look released.
	c.ThroughPasses(t, []string{atomNode}, "the init container to keep its group", func(context.Context) error {
		if groups := host.Groups(); !slices.ContainsFunc(slices.Collect(maps.Values(groups)), func(g []string) bool { return slices.Equal(g, first.Addresses) }) {
			return fmt.Errorf("the groups are %v", groups)
		}
		return nil
	})
	expectEquipped(t, ns, "job", "init", first)
	ns.Stop("job", "init")
	ns.AwaitReady("job")
	second := ns.FromPlugin("job", "main")
	expectCount(t, second, 2, atomNode)
	expectEquipped(t, ns, "job", "main", second)
}

func testContainerRestart(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Run(harness.Pod("job", atomNode, harness.Limited("main", harness.Resource, 2)))
	npus := ns.FromPlugin("job", "main")
	ns.AwaitRunning("job", "main", ns.Stop("job", "main"))
	expectEquipped(t, ns, "job", "main", npus)
}

// pathsOn returns the device path of each NPU that the driver has now.
func pathsOn(host *sim.Host) map[string]string {
	paths := map[string]string{}
	for _, device := range host.Devices() {
		paths[device.Address] = device.Node
	}
	return paths
}

// testReplay has the kubelet replay an Allocate answer after the names in it have come to mean other chips.
func testReplay(t *testing.T, c *harness.Cluster) {
	ns, node, host := c.Namespace(t), c.Node(atomNode), c.Hardware(t, atomNode)
	ns.Run(harness.Pod("job", atomNode, harness.Limited("main", harness.Resource, 2)))
	npus := ns.FromPlugin("job", "main")
	npus.Paths = pathsOn(host)
	groups := slices.Collect(maps.Keys(host.Groups()))
	first := harness.StatusOf(ns.Pod("job"), "main").ContainerID
	if len(groups) != 1 {
		t.Fatalf("the groups are %v, want one", groups)
	}

	// From here on the answer comes from the kubelet's checkpoint. This must precede the container's first restart,
	// after which a starting kubelet may take the pod for one that does not run, and fail it.
	harness.Check(t, node.RestartKubelet(t.Context()))
	ns.AwaitReachable("job", "main")

	// The pod's chips come late to a reloaded driver, when others have their names and their group's ID.
	harness.Check(t, host.UnloadModule())
	for _, address := range npus.Addresses {
		harness.Check(t, host.Remove(address))
	}
	harness.Check(t, host.LoadModule())
	harness.Check(t, host.CreateGroup(groups[0], host.Devices()[0].Address))
	for _, address := range npus.Addresses {
		awaitEvent(t, c, ns.Name, "job", "NPUUnhealthy", harness.DeviceName(address))
	}
	for _, address := range slices.Backward(npus.Addresses) {
		harness.Check(t, host.Return(address))
	}
	for _, address := range npus.Addresses {
		awaitEvent(t, c, "", atomNode, "NPURecovered", harness.DeviceName(address))
		if path := pathsOn(host)[address]; path == npus.Paths[address] {
			t.Fatalf("%s is still %s", address, path)
		}
	}
	// The agent stops the container, whose nodes now lead nowhere.
	ns.AwaitRunning("job", "main", first)
	expectEquipped(t, ns, "job", "main", npus)
	id := ns.AwaitRunning("job", "main", ns.Stop("job", "main"))
	expectEquipped(t, ns, "job", "main", npus)

	// A kubelet that admits the pod before the plugin is back may fail it. It must not run it with other devices.
	harness.Check(t, node.Reboot(t.Context()))
	var pod *corev1.Pod
	harness.Eventually(t, "the pod to run again or fail", func(context.Context) error {
		pod = ns.Pod("job")
		if status := harness.StatusOf(pod, "main"); pod.Status.Phase != corev1.PodFailed && (status.ContainerID == id || status.State.Running == nil) {
			return fmt.Errorf("its container is %s", &status.State)
		}
		return nil
	})
	t.Logf("after the reboot the pod is %s %s", pod.Status.Phase, pod.Status.Message)
	if pod.Status.Phase != corev1.PodFailed {
		expectEquipped(t, ns, "job", "main", npus)
	} else if pod.Status.Reason != "UnexpectedAdmissionError" {
		t.Errorf("the pod failed with %s, not at admission", pod.Status.Reason)
	}
	ns.Delete("job")
	c.ExpectNothingLeft(t, atomNode)
}

func testFamilyNames(t *testing.T, c *harness.Cluster) {
	c.Upgrade(t, append([]string{"--set", "devicePlugin.useGenericResourceName=false"}, customRootValues...)...)
	awaitCapacity(t, c, "rebellions.ai/ATOM", atomNode+" 32", rebelNode+" <none>")
	awaitCapacity(t, c, "rebellions.ai/REBEL", atomNode+" <none>", rebelNode+" 4")
	ns := c.Namespace(t)
	ns.Create(harness.Pod("generic", "", harness.Limited("main", harness.Resource, 1)))
	ns.Run(
		harness.Pod(atomNode, "", harness.Limited("main", "rebellions.ai/ATOM", 2)),
		harness.Pod(rebelNode, "", harness.Limited("main", "rebellions.ai/REBEL", 2)),
	)
	for _, node := range []string{atomNode, rebelNode} {
		npus := ns.FromPlugin(node, "main")
		expectCount(t, npus, 2, node)
		expectEquipped(t, ns, node, "main", npus)
	}
	ns.AwaitUnschedulable("generic")
}
