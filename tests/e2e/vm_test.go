package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/probe"
	"rbln-npu-operator/tests/sim"
)

const (
	containerNode = "containers"
	vmNode        = "vms"

	workloadLabel = "rebellions.ai/npu.workload.config"
	sandboxLabel  = "rebellions.ai/npu.deploy.sandbox-device-plugin"
)

// TestVirtualMachines starts no VM. Its pods are shaped like KubeVirt's launcher.
func TestVirtualMachines(t *testing.T) {
	split, whole := sim.Cards("1250", 1), sim.Cards("1250", 1)
	split.Chips[0].VFs = 4
	c := harness.Start(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: containerNode, Hardware: &split},
		{Name: vmNode, Hardware: &whole, Labels: map[string]string{workloadLabel: "vm-passthrough"}},
	}}, "--set=vfioManager.enabled=true", "--set=sandboxDevicePlugin.enabled=true")
	var chips []string
	for _, chip := range whole.Chips {
		chips = append(chips, chip.Address)
	}

	t.Run("both-ready", func(t *testing.T) {
		awaitBothWorkloads(t, c)
		harness.Check(t, boundTo(c.Hardware(t, vmNode), chips, "vfio-pci"))
		harness.Check(t, differs([]string(nil), c.Hardware(t, containerNode).Rebinds()))
	})
	together(t, c, "pods", []subtest{
		{"sandbox-plugin", testSandboxPlugin},
		{"virtual-function", func(t *testing.T, c *harness.Cluster) { testVirtualFunction(t, c, split.Chips[0].Address) }},
	})
	t.Run("dra-and-switching", func(t *testing.T) { testVFIOClaimAndSwitching(t, c, chips) })
	t.Run("nothing-left", func(t *testing.T) { c.ExpectNothingLeft(t, containerNode, vmNode) })
}

func testSandboxPlugin(t *testing.T, c *harness.Cluster) {
	const pod = "launcher-limits"
	ns, host := c.Namespace(t), c.Hardware(t, vmNode)
	runVMDemo(t, c, ns, pod)
	npus := ns.FromPlugin(pod, "compute")
	expectCount(t, npus, 2, vmNode)
	expect := func() {
		got := expectLauncher(t, c, ns, pod, npus)
		harness.Check(t, differs([]string{"PCI_RESOURCE_REBELLIONS_AI_RBLN-CA25_PF=" + strings.Join(npus.Addresses, ",")}, got.Variables))
		if len(got.Metadata) > 0 {
			t.Errorf("a pod without a claim has the metadata %v", got.Metadata)
		}
	}
	expect()

	rebinds := host.Rebinds()
	if len(rebinds) == 0 {
		t.Fatal("the node's NPUs were never bound")
	}
	agent, err := c.ReadyPod(t.Context(), "rbln-node", vmNode)
	harness.Check(t, err)
	harness.Check(t, c.API.Delete(t.Context(), agent))
	harness.Eventually(t, "a new agent", func(ctx context.Context) error {
		next, err := c.ReadyPod(ctx, "rbln-node", vmNode)
		if err == nil && next.UID == agent.UID {
			err = errors.New("the old one is still there")
		}
		return err
	})
	// Only an agent that has taken up its work can serve another pod.
	ns.Run(harness.Pod("rest", vmNode, harness.Limited("compute", "rebellions.ai/RBLN-CA25_PF", 2)))
	harness.Check(t, differs(rebinds, host.Rebinds()))
	expect()
}

func testVirtualFunction(t *testing.T, c *harness.Cluster, parent string) {
	const pod = "virtual-function"
	ns := c.Namespace(t)
	runVMDemo(t, c, ns, pod)
	npus := ns.Allocated(ns.ClaimOf(pod))
	expectCount(t, npus, 1, containerNode)
	onParent := func(address string) bool { return strings.HasPrefix(address, strings.TrimSuffix(parent, "0")) }
	if address := npus.Addresses[0]; address == parent || !onParent(address) {
		t.Errorf("%s is not a virtual function of %s", address, parent)
	}
	expectEquipped(t, ns, pod, "main", npus)

	ns.Run(harness.Pod("by-limits", "", harness.Limited("main", "rebellions.ai/npu-vf4", 1)))
	byLimits := ns.FromDRA("by-limits", "main")
	if !onParent(byLimits.Addresses[0]) {
		t.Errorf("a limit for a virtual function got %v", byLimits)
	}
	expectEquipped(t, ns, "by-limits", "main", byLimits)

	// The class for whole NPUs has the three other chips, and neither the parent nor its functions.
	ns.Claim("too-many", harness.Request("npus", 4))
	ns.Create(harness.Pod("too-many", "", harness.Container("main", "too-many")))
	ns.AwaitUnschedulable("too-many")
	ns.Claim("whole", harness.Request("npus", 3))
	ns.Run(harness.Pod("whole", "", harness.Container("main", "whole")))
	if got := ns.Allocated("whole"); got.Node != containerNode || slices.ContainsFunc(got.Addresses, onParent) {
		t.Errorf("a claim for whole NPUs got %v", got)
	}
}

func testVFIOClaimAndSwitching(t *testing.T, c *harness.Cluster, chips []string) {
	const launcher = "launcher-claim"
	ns, host := c.Namespace(t), c.Hardware(t, vmNode)
	label := func(label string) {
		_, err := c.Kubectl(t.Context(), "label", "--overwrite", "node", vmNode, label)
		harness.Check(t, err)
	}
	rebinds := host.Rebinds()
	waitsWith := func(holder string) {
		t.Helper()
		waiting := func(ctx context.Context) error {
			status, err := c.Status(ctx, vmNode)
			ready := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady)
			if err == nil && (ready == nil || ready.Reason != "ChangingWorkload" || !strings.Contains(ready.Message, holder)) {
				err = fmt.Errorf("the condition %v does not name %s", ready, holder)
			}
			return errors.Join(err, waitsFor(ctx, c, vmNode), differs(rebinds, host.Rebinds()))
		}
		harness.Eventually(t, "the node to wait for "+holder, waiting)
		c.ThroughPasses(t, []string{vmNode}, "the node to keep waiting for "+holder, waiting)
	}

	label(sandboxLabel + "=false")
	awaitAPI(t, c, vmNode, v1alpha1.APIDRA)
	runVMDemo(t, c, ns, launcher)
	expectVFIOClaim(t, c, ns, launcher)

	// Two VFIO devices are free, and the class for containers matches neither.
	ns.Claim("npus", harness.Request("npus", 1))
	ns.Create(harness.Pod("container", vmNode, harness.Container("main", "npus")))
	ns.AwaitUnschedulable("container")

	label(workloadLabel + "-")
	waitsWith(ns.ClaimOf(launcher))
	harness.Check(t, unscheduled(ns, "container"))
	expectVFIOClaim(t, c, ns, launcher)
	ns.Delete(launcher)
	ns.AwaitReady("container")
	harness.Eventually(t, "the NPUs to be given back", func(context.Context) error { return boundTo(host, chips, "rebellions") })
	npus := ns.Allocated("npus")
	expectEquipped(t, ns, "container", "main", npus)

	rebinds = host.Rebinds()
	label(workloadLabel + "=vm-passthrough")
	waitsWith(ns.Name + "/npus")
	expectUndisturbed(t, ns, "container", npus)
	ns.Delete("container")
	runVMDemo(t, c, ns, launcher)
	expectVFIOClaim(t, c, ns, launcher)
	awaitBothWorkloads(t, c)
	harness.Check(t, boundTo(host, chips, "vfio-pci"))
}

// runVMDemo applies the manifest in demo/vm that is named after its pod, and waits for that.
func runVMDemo(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod string) {
	t.Helper()
	_, err := c.Kubectl(t.Context(), "apply", "--namespace="+ns.Name, "--filename="+filepath.Join(c.Repository, "demo", "vm", pod+".yaml"))
	harness.Check(t, err)
	ns.AwaitReady(pod)
}

func awaitBothWorkloads(t *testing.T, c *harness.Cluster) {
	t.Helper()
	harness.Eventually(t, "both workloads to be ready", func(ctx context.Context) error {
		var policies v1beta1.RBLNClusterPolicyList
		err := c.API.List(ctx, &policies)
		var got []string
		for _, policy := range policies.Items {
			for _, w := range policy.Status.Workloads {
				got = append(got, fmt.Sprint(w.Type, " ", w.NodeCount, " ", w.State))
			}
		}
		return errors.Join(err, differs([]string{"container 1 ready", "vm-passthrough 1 ready"}, got))
	})
}

func boundTo(host *sim.Host, addresses []string, driver string) error {
	for _, address := range addresses {
		if got := host.DriverOf(address); got != driver {
			return fmt.Errorf("%s has the driver %q, want %s", address, got, driver)
		}
	}
	return nil
}

// expectLauncher checks that a launcher has run without a break, can open exactly the VFIO nodes of
// its NPUs, and has nothing that is meant for a container.
func expectLauncher(t *testing.T, c *harness.Cluster, ns *harness.Namespace, name string, npus harness.NPUs) probe.Passthrough {
	t.Helper()
	pod := ns.Pod(name)
	if status := harness.StatusOf(pod, "compute"); pod.DeletionTimestamp != nil || status.RestartCount > 0 || status.State.Running == nil {
		t.Fatalf("pod %s was disturbed: %+v", name, pod.Status)
	}
	paths := []string{"/dev/vfio/vfio"}
	for _, address := range npus.Addresses {
		paths = append(paths, fmt.Sprint("/dev/vfio/", c.Hardware(t, npus.Node).IOMMUGroup(address)))
	}
	var want []probe.Device
	for _, path := range paths {
		var stat unix.Stat_t
		harness.Check(t, unix.Stat(c.Node(npus.Node).Root()+path, &stat))
		want = append(want, probe.Device{Path: path, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev), Open: probe.Allowed})
	}
	report := ns.Probe(name, "compute")
	byPath := cmpopts.SortSlices(func(a, b probe.Device) bool { return a.Path < b.Path })
	if diff := cmp.Diff(want, report.Passthrough.Nodes, byPath); diff != "" {
		t.Errorf("%s: VFIO nodes (-want +got):\n%s", name, diff)
	}
	if len(report.NPUs)+len(report.Others)+len(report.Libraries)+len(report.Tools) > 0 || report.Group != nil {
		t.Errorf("%s has what is meant for containers:\n%s", name, report)
	}
	return report.Passthrough
}

// expectVFIOClaim reads the metadata as KubeVirt does: one file and one device for each request.
func expectVFIOClaim(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod string) {
	t.Helper()
	claim, requests := ns.ClaimOf(pod), []string{"npu0", "npu1"}
	got := expectLauncher(t, c, ns, pod, ns.Allocated(claim))
	if len(got.Variables) > 0 || len(got.Metadata) != 2*len(requests) {
		t.Errorf("%s has %v and %v, want only a file at two paths for each of %v", pod, got.Variables, got.Metadata, requests)
	}
	for _, request := range requests {
		path := "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/npus/" + request + "/npu.rebellions.ai-metadata.json"
		byName := strings.Replace(path, "resourceclaimtemplates/npus", "resourceclaims/"+claim, 1)
		if got.Metadata[byName] != got.Metadata[path] {
			t.Errorf("%s is %q, want the same as %s", byName, got.Metadata[byName], path)
		}
		var file struct {
			APIVersion, Kind string
			Requests         []struct {
				Name    string
				Devices []struct {
					Attributes map[string]resourcev1.DeviceAttribute
				}
			}
		}
		if err := json.NewDecoder(strings.NewReader(got.Metadata[path])).Decode(&file); err != nil {
			t.Fatalf("%s is %q: %v", path, got.Metadata[path], err)
		}
		said := []string{file.APIVersion, file.Kind}
		for _, r := range file.Requests {
			said = append(said, r.Name)
			for _, device := range r.Devices {
				if address := device.Attributes["resource.kubernetes.io/pciBusID"].StringValue; address != nil {
					said = append(said, *address)
				}
			}
		}
		harness.Check(t, differs([]string{"metadata.resource.k8s.io/v1alpha1", "DeviceMetadata", request, ns.Allocated(claim + "/" + request).Addresses[0]}, said))
	}
}
