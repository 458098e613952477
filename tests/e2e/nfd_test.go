package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

// nvidiaNFDValues configure Node Feature Discovery as NVIDIA's GPU operator does. The NPUs' class is not among them.
var nvidiaNFDValues = []string{
	"--set-json", `worker.config={"sources":{"pci":{"deviceClassWhitelist":["02","0200","0207","0300","0302"],"deviceLabelFields":["vendor"]}}}`,
}

// TestNodeFeatureDiscovery runs the real thing from its own chart. Its labels are there before the product is
// installed, and change under a running pod.
func TestNodeFeatureDiscovery(t *testing.T) {
	programs, chart, err := tools.NodeFeatureDiscovery(t.Context())
	harness.Check(t, err)
	// The second server has the same network card and the same accelerator of another vendor, but no NPU.
	npus, others := sim.CR13x4(), sim.CR13x4()
	others.Chips, others.Driver = nil, sim.DriverNone
	c := harness.StartBare(t, lab.Config{Nodes: []lab.NodeConfig{{Name: rebelNode, Hardware: &npus}, {Name: plainNode, Hardware: &others}}})
	harness.Check(t, c.ImportPrograms(t.Context(), "example.com/nfd:1", programs))
	deployNFD := func(values ...string) {
		_, err := c.Helm(t.Context(), append([]string{
			"upgrade", "--install", "nfd", chart, "--namespace=nfd", "--create-namespace", "--set-string=image.repository=example.com/nfd,image.tag=1",
		}, values...)...)
		harness.Check(t, err)
	}
	expectPresence := func() {
		t.Helper()
		awaitLabels(t, c, rebelNode, "rebellions.ai/npu.present", "=true")
		awaitLabels(t, c, plainNode, "rebellions.ai/npu.present", "=false")
		testNodeWithoutNPUs(t, c)
	}
	const pciLabels = "feature.node.kubernetes.io/pci-"

	deployNFD(nvidiaNFDValues...)
	awaitLabels(t, c, rebelNode, pciLabels, "15b3.present=true")
	awaitLabels(t, c, plainNode, pciLabels, "15b3.present=true")
	c.Install(t)
	expectPresence()
	c.AwaitReady(t)
	ns := c.Namespace(t)
	given := npuNode{rebelNode, v1alpha1.APIDRA}.run(t, ns, "job", 2)

	deployNFD("--reset-values")
	awaitLabels(t, c, rebelNode, pciLabels, "1200_1da3.present=true", "1200_1eff.present=true")
	awaitLabels(t, c, plainNode, pciLabels, "1200_1da3.present=true")
	expectPresence()
	expectUndisturbed(t, ns, "job", given)
}

// awaitLabels waits until a node's labels with a prefix are exactly these, given in order as "rest=value".
func awaitLabels(t *testing.T, c *harness.Cluster, name, prefix string, want ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the labels %s* of %s", prefix, name), func(ctx context.Context) error {
		var node corev1.Node
		if err := c.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
			return err
		}
		var got []string
		for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
			if rest, found := strings.CutPrefix(key, prefix); found {
				got = append(got, rest+"="+node.Labels[key])
			}
		}
		return differs(want, got)
	})
}
