//go:build releases

package e2e_test

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

// The tests of `make test-releases` have names that begin with TestKubernetes.

// TestKubernetes133 has only the device plugin, so four NPUs on one card stand for a shape.
func TestKubernetes133(t *testing.T) {
	c := testWithoutDRA(t, tools.KubernetesWithoutDRA, func(t *testing.T, config lab.Config) *harness.Cluster { return startTwoNodes(t, config) })
	testHealth(t, c, npuNode{rebelNode, v1alpha1.APIDevicePlugin})
}

// TestKubernetes134WithLimitsThroughDRA turns on the gate that 1.36 has by default, and turns admission off.
// Only 1.34 then makes limits wait until the kubelet has forgotten a device plugin.
func TestKubernetes134WithLimitsThroughDRA(t *testing.T) {
	c := startTwoNodes(t, lab.Config{FeatureGates: map[string]bool{"DRAExtendedResource": true}}, "--set=admissionWebhook.enabled=false")
	splitAPIs(t, c)
	t.Run("limits", func(t *testing.T) { testLimitsOnBothAPIs(t, c) })
	t.Run("change-to-dra", func(t *testing.T) { testChangeToDRA(t, c, rebelNode) })
}

func TestKubernetes135(t *testing.T) {
	c := startTwoNodes(t, lab.Config{Kubernetes: tools.Kubernetes135})
	testClaimsAndShapes(t, c)
	t.Run("fault", func(t *testing.T) { testFaultWithoutTaints(t, c, rebelNode) })
	dra, plugin := splitAPIs(t, c)
	testHealth(t, c, dra, plugin)
	t.Run("change-to-dra", func(t *testing.T) {
		askForAPI(t, c, rebelNode, v1alpha1.APIDRA)
		awaitAPI(t, c, rebelNode, v1alpha1.APIDRA)
		npuNode{rebelNode, v1alpha1.APIDRA}.run(t, c.Namespace(t), "job", 4)
	})
}

func TestKubernetes136(t *testing.T) {
	c := startTwoNodes(t, lab.Config{Kubernetes: tools.Kubernetes136})
	testClaimsAndShapes(t, c)
	dra, plugin := splitAPIs(t, c)
	t.Run("limits", func(t *testing.T) { testLimitsOnBothAPIs(t, c) })
	together(t, c, "fault", onEach([]npuNode{dra, plugin}, testFault))
	testHealth(t, c, dra, plugin)
	t.Run("change-to-dra", func(t *testing.T) { testChangeToDRA(t, c, rebelNode) })
}

func testHealth(t *testing.T, c *harness.Cluster, nodes ...npuNode) {
	together(t, c, "dead-chip", onEach(nodes, testNoStartOnADeadChip))
	together(t, c, "out-of-service", onEach(nodes, testOutOfService))
	t.Run("nothing-left-after-faults", func(t *testing.T) { c.ExpectNothingLeft(t, atomNode, rebelNode) })
}
