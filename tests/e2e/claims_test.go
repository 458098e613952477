package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

func expectCount(t *testing.T, npus harness.NPUs, count int, node string) {
	t.Helper()
	if len(npus.Addresses) != count || npus.Node != node {
		t.Fatalf("allocated %v, want %d NPUs on %s", npus, count, node)
	}
}

func testIsolation(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Claim("one", harness.Request("npus", 1))
	ns.Claim("four", harness.Request("npus", 4))
	ns.Run(
		harness.Pod("small", atomNode, harness.Container("main", "one")),
		harness.Pod("large", atomNode, harness.Container("main", "four"), harness.Container("bystander")),
	)
	expectCount(t, ns.Allocated("one", "four"), 5, atomNode)
	ns.ExpectNPUs("small", "main", ns.Allocated("one"))
	ns.ExpectNPUs("large", "main", ns.Allocated("four"))
	ns.ExpectNPUs("large", "bystander", harness.None(atomNode))
	if report := ns.Probe("large", "bystander"); len(report.Libraries)+len(report.Tools) > 0 || report.LibraryError == "" {
		t.Errorf("a container without a claim has the driver's files:\n%s", report)
	}
}

func testTwoClaims(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	ns.Claim("a", harness.Request("npus", 2))
	ns.Claim("b", harness.Request("npus", 1))
	ns.Run(harness.Pod("job", node, harness.Container("main", "a", "b")))
	expectCount(t, ns.Allocated("a", "b"), 3, node)
	ns.ExpectNPUs("job", "main", ns.Allocated("a", "b"))
}

func testSplitClaim(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Claim("npus", harness.Request("left", 2), harness.Request("right", 1))
	ns.Run(harness.Pod("job", atomNode, harness.Container("left", "npus/left"), harness.Container("right", "npus/right")))
	ns.ExpectNPUs("job", "left", ns.Allocated("npus/left"))
	ns.ExpectNPUs("job", "right", ns.Allocated("npus/right"))
}

func testInitContainers(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Claim("npus", harness.Request("first", 1), harness.Request("rest", 2))
	ns.Claim("own", harness.Request("npus", 1))
	pod := harness.Pod("job", atomNode, harness.Container("main", "npus"))
	pod.Spec.InitContainers = []corev1.Container{harness.InitContainer("overlapping", "npus/first"), harness.InitContainer("apart", "own")}
	ns.Run(pod)
	ns.ExpectNPUs("job", "main", ns.Allocated("npus"))
	// The container's log shows which group it had. That group has been replaced since, for the main container.
	overlapping := ns.Logged("job", "overlapping")
	if overlapping.Group == nil || overlapping.Group.Number() == ns.Probe("job", "main").Group.Number() {
		t.Errorf("the init container with one NPU had the group %+v, want one of its own", overlapping.Group)
	}
	overlapping.Group = nil
	ns.ExpectReport("overlapping", overlapping, ns.Allocated("npus/first"), harness.None(atomNode))
	ns.ExpectReport("apart", ns.Logged("job", "apart"), ns.Allocated("own"), ns.Allocated("own"))
}

func testSharedClaim(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Claim("shared", harness.Request("npus", 2))
	ns.Run(harness.Pod("first", atomNode, harness.Container("main", "shared")))
	npus := ns.Allocated("shared")
	ns.Run(harness.Pod("second", "", harness.Container("main", "shared")))
	ns.ExpectNPUs("first", "main", npus)
	ns.ExpectNPUs("second", "main", npus)
	ns.Delete("first")
	ns.ExpectNPUs("second", "main", npus)
}

func testSelectors(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	cases := []struct{ name, selector, node string }{
		{"ca25", harness.Is("product", "RBLN-CA25"), atomNode},
		{"cr13", harness.Is("product", "RBLN-CR13"), rebelNode},
		{"atom", harness.Is("family", "atom"), atomNode},
		{"rebel100", harness.Is("family", "rebel100"), rebelNode},
		{"absent", harness.Is("product", "RBLN-CA22"), ""},
	}
	for _, tc := range cases {
		ns.Claim(tc.name, harness.Request("npus", 1, tc.selector))
		ns.Create(harness.Pod(tc.name, "", harness.Container("main", tc.name)))
	}
	for _, tc := range cases {
		if tc.node == "" {
			ns.AwaitUnschedulable(tc.name)
			continue
		}
		ns.AwaitReady(tc.name)
		expectCount(t, ns.Allocated(tc.name), 1, tc.node)
		ns.ExpectNPUs(tc.name, "main", ns.Allocated(tc.name))
	}
}

func testLibraries(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	ns.Claim("npu", harness.Request("npus", 1))
	restricted := harness.Container("restricted", "npu")
	restricted.SecurityContext = &corev1.SecurityContext{
		RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000)), RunAsNonRoot: new(true),
		ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	ns.Run(harness.Pod("job", node, harness.Container("root", "npu"), restricted))
	npus, version := ns.Allocated("npu"), c.Hardware(t, node).Spec().DriverVersion
	for _, container := range []string{"root", "restricted"} {
		report := ns.Probe("job", container)
		ns.ExpectReport(container, report, npus, npus)
		if report.LibraryVersion != sim.MLVersion {
			t.Errorf("%s: the library's version is %q, want %q: %s", container, report.LibraryVersion, sim.MLVersion, report.LibraryError)
		}
		if !slices.Contains(report.Libraries, "librbln-ml.so.1") {
			t.Errorf("%s: /usr/local/lib/rbln has %v, want librbln-ml.so.1 too", container, report.Libraries)
		}
		if diff := cmp.Diff([]string{"rbln-smi", "rbln-stat", "rblnBandwidthLatencyTest"}, report.Tools); diff != "" {
			t.Errorf("%s: tools (-want +got):\n%s", container, diff)
		}
		if out := ns.Exec("job", container, "rbln-smi", "--version"); !strings.Contains(out, version) {
			t.Errorf("%s: rbln-smi --version printed %q, want the node's %s", container, out, version)
		}
	}
}

func testReuse(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	c.ExpectNothingLeft(t, node)
	count := len(c.Hardware(t, node).Devices())
	ns.Claim("all", harness.Request("npus", count))
	ns.Run(harness.Pod("first", node, harness.Container("main", "all")))
	ns.ExpectNPUs("first", "main", ns.Allocated("all"))
	// This also shows that ExpectNothingLeft looks in the right places.
	harness.Eventually(t, "every trace of the claim", func(ctx context.Context) error {
		got, err := c.Traces(ctx, node)
		if err == nil && (len(got.Groups) != 1 || len(got.CDIFiles) != 1 || len(got.Records) != 1 || len(got.SpareRecords) != 1 ||
			got.Taken != count || !slices.Equal(got.Holders, []string{"Claim " + ns.Name + "/all"})) {
			err = fmt.Errorf("there is %+v", got)
		}
		return err
	})

	ns.Claim("some", harness.Request("npus", 2))
	ns.Create(harness.Pod("second", node, harness.Container("main", "some")))
	ns.AwaitUnschedulable("second")
	ns.Delete("first")
	ns.AwaitReady("second")
	ns.ExpectNPUs("second", "main", ns.Allocated("some"))
	ns.Delete("second")
	c.ExpectNothingLeft(t, node)
}

func testAdminAccess(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	c.ExpectNothingLeft(t, node)
	host := c.Hardware(t, node)
	ns.Claim("before", harness.Request("npus", 2))
	ns.Run(harness.Pod("before", node, harness.Container("main", "before")))
	groups := host.Groups()

	everything := harness.Request("npus", 0)
	everything.Exactly.AllocationMode, everything.Exactly.AdminAccess = resourcev1.DeviceAllocationModeAll, new(true)
	ns.Claim("admin", everything)
	ns.Run(harness.Pod("monitor", node, harness.Container("main", "admin")))
	expectCount(t, ns.Allocated("admin"), len(host.Devices()), node)
	ns.ExpectNPUsInGroup("monitor", "main", ns.Allocated("admin"), harness.None(node))
	if diff := cmp.Diff(groups, host.Groups()); diff != "" {
		t.Errorf("admin access changed the groups (-before +after):\n%s", diff)
	}

	// It owns nothing: others can still get the NPUs, and keep them when it goes.
	ns.Claim("during", harness.Request("npus", 2))
	ns.Run(harness.Pod("during", node, harness.Container("main", "during")))
	harness.Eventually(t, "only the owners' NPUs to be taken", func(ctx context.Context) error {
		traces, err := c.Traces(ctx, node)
		if err == nil && traces.Taken != 4 {
			err = fmt.Errorf("there is %+v", traces)
		}
		return err
	})
	ns.Delete("monitor")
	ns.ExpectNPUs("before", "main", ns.Allocated("before"))
	ns.ExpectNPUs("during", "main", ns.Allocated("during"))
}
