package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const apiLabel = "rebellions.ai/npu.api"

// twoNodeValues go with startTwoNodes.
var twoNodeValues = slices.Concat(customRootValues, shortHoldDown)

// startTwoNodes starts atomNode and rebelNode on the release's default API. Their kubelets have a custom root.
func startTwoNodes(t *testing.T, config lab.Config, helmArgs ...string) *harness.Cluster {
	config.Nodes = []lab.NodeConfig{
		{Name: atomNode, Hardware: new(sim.CA25x8()), KubeletRootDir: customRoot},
		{Name: rebelNode, Hardware: new(sim.CR13x4()), KubeletRootDir: customRoot},
	}
	return harness.Start(t, config, slices.Concat(twoNodeValues, helmArgs)...)
}

// testClaimsAndShapes needs both nodes on DRA.
func testClaimsAndShapes(t *testing.T, c *harness.Cluster) {
	t.Run("demo", func(t *testing.T) { testDemo(t, c) })
	together(t, c, "claims", []subtest{
		{"init-then-halves", on(atomNode, testInitContainerThenTwoHalves)},
		{"alone-then-together", on(rebelNode, testClaimsAloneThenTogether)},
	})
	testConvertedLimits(t, c)
	t.Run("broken-blocks", func(t *testing.T) { testBrokenBlocks(t, c) })
	t.Run("quota", func(t *testing.T) { testTeamQuota(t, c) })
}

// splitAPIs leaves atomNode on DRA, and changes rebelNode to the device plugin.
func splitAPIs(t *testing.T, c *harness.Cluster) (dra, plugin npuNode) {
	askForAPI(t, c, rebelNode, v1alpha1.APIDevicePlugin)
	awaitAPI(t, c, atomNode, v1alpha1.APIDRA)
	awaitAPI(t, c, rebelNode, v1alpha1.APIDevicePlugin)
	capacities := []string{atomNode + " <none>", rebelNode + " 4"}
	if c.Node(plainNode) != nil {
		capacities = append(capacities, plainNode+" <none>")
	}
	awaitCapacity(t, c, harness.Resource, capacities...)
	return npuNode{atomNode, v1alpha1.APIDRA}, npuNode{rebelNode, v1alpha1.APIDevicePlugin}
}

// testLimitsOnBothAPIs follows splitAPIs, on a cluster where Kubernetes itself serves limits through DRA.
func testLimitsOnBothAPIs(t *testing.T, c *harness.Cluster) {
	awaitPolicyCondition(t, c, v1beta1.PolicyLimitsThroughDRA, metav1.ConditionTrue)
	testSamples(t, c, func(ns *harness.Namespace, pod, container string) harness.NPUs {
		if ns.Pod(pod).Spec.NodeName == rebelNode {
			return ns.FromPlugin(pod, container)
		}
		return ns.FromDRA(pod, container)
	})
	testLimitsAfterInitContainer(t, c, atomNode)
}

// TestNewestKubernetes runs with default gates, which serve limits through DRA and keep device taints.
// Most of it has one node on each API, and they end the other way round.
func TestNewestKubernetes(t *testing.T) {
	c := startTwoNodes(t, lab.Config{Kubernetes: tools.NewestKubernetes})
	testClaimsAndShapes(t, c)
	dra, plugin := splitAPIs(t, c)
	both := []npuNode{dra, plugin}
	t.Run("limits-fill-both-apis", func(t *testing.T) { testLimitsFillBothAPIs(t, c) })
	t.Run("limits-on-both-apis", func(t *testing.T) { testLimitsOnBothAPIs(t, c) })
	t.Run("prometheus", func(t *testing.T) { testPrometheus(t, c, dra, plugin) })
	t.Run("scheduling", func(t *testing.T) { testScheduling(t, c) })
	t.Run("status-and-doctor", func(t *testing.T) { testStatusAndDoctor(t, c, dra, plugin) })
	together(t, c, "fault", onEach(both, testFault))
	together(t, c, "dead-chip", onEach(both, testNoStartOnADeadChip))
	together(t, c, "host-group", onEach(both, testHostGroupIsRefused))
	together(t, c, "not-root", onEach(both, testUserOtherThanRoot))
	together(t, c, "imitated-group", onEach(both, testImitatedGroup))
	together(t, c, "force-deleted", onEach(both, testForceDeletedPod))
	together(t, c, "swapped-chips", onEach(both, testSwappedChips))
	together(t, c, "out-of-service", onEach(both, testOutOfService))
	together(t, c, "team-and-maintenance", onEach(both, testTeamAndMaintenance))
	together(t, c, "kubelet-restart", onEach(both, testKubeletRestart))
	t.Run("upgrade-and-evict", func(t *testing.T) {
		evicting := slices.Concat(twoNodeValues, []string{"--set", "health.eviction.after=1s,podDefaults.annotations.release=next"})
		t.Run("agent-upgrade", func(t *testing.T) { testAgentUpgrade(t, c, dra, plugin, evicting) })
		together(t, c, "eviction", onEach(both, testEviction))
	})
	t.Run("reboot", func(t *testing.T) { testReboot(t, c, dra) })
	together(t, c, "change-over", []subtest{
		{"to-dra", on(rebelNode, testChangeToDRA)},
		{"to-device-plugin", on(atomNode, testChangeToDevicePlugin)},
	})
	// This comes last because every client of the API server backs off for a while afterwards.
	t.Run("api-server-down", func(t *testing.T) {
		testAPIServerDown(t, c, []npuNode{{atomNode, v1alpha1.APIDevicePlugin}, {rebelNode, v1alpha1.APIDRA}})
	})
	t.Run("nothing-left", func(t *testing.T) { c.ExpectNothingLeft(t, atomNode, rebelNode) })
}

func awaitPolicyCondition(t *testing.T, c *harness.Cluster, kind string, want metav1.ConditionStatus) (message string) {
	t.Helper()
	harness.Eventually(t, "the policy's condition "+kind, func(ctx context.Context) error {
		var policy v1beta1.RBLNClusterPolicy
		if err := c.API.Get(ctx, client.ObjectKey{Name: "rbln-cluster-policy"}, &policy); err != nil {
			return err
		}
		condition := meta.FindStatusCondition(policy.Status.Conditions, kind)
		if condition == nil || condition.Status != want {
			return fmt.Errorf("it is %v, want %s", condition, want)
		}
		message = condition.Message
		return nil
	})
	return message
}
