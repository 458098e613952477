package e2e_test

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

// The nodes of TestDRA. The two with NPUs differ in every way that the agent must cope with.
const (
	atomNode  = "ca25"
	rebelNode = "cr13"
	plainNode = "plain"
)

// TestDRA runs on the default Kubernetes release, with the chart's default values.
func TestDRA(t *testing.T) {
	atom, rebel := sim.CA25x8(), sim.CR13x4()
	rebel.Driver, rebel.Distro, rebel.Layout = sim.DriverContainer, sim.RHEL, sim.LayoutAccel
	rebel.SMI = sim.Dialect{PCISelectors: true, Scalars: sim.ScalarsNumbers}
	c := harness.Start(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: atomNode, Hardware: &atom}, {Name: rebelNode, Hardware: &rebel}, {Name: plainNode},
	}})

	together(t, c, "install", []subtest{
		{"slice-ca25", on(atomNode, testSlice)},
		{"slice-cr13", on(rebelNode, testSlice)},
		{"labels", testLabels},
		{"columns", testColumns},
		{"node-without-npus", testNodeWithoutNPUs},
		{"agent-token", testAgentToken},
		{"doctor", testDoctorKnowsTheRelease},
	})
	// All of these fit the nodes at once, so that none waits for another.
	together(t, c, "claims", []subtest{
		{"isolation", testIsolation},
		{"two-claims", on(atomNode, testTwoClaims)},
		{"split-claim", testSplitClaim},
		{"init-containers", testInitContainers},
		{"init-then-halves", on(atomNode, testInitContainerThenTwoHalves)},
		{"shared-claim", testSharedClaim},
		{"claim-keeps-its-finalizer", testClaimKeepsItsFinalizer},
		{"selectors", testSelectors},
		{"libraries-ca25", on(atomNode, testLibraries)},
		{"libraries-cr13", on(rebelNode, testLibraries)},
	})
	// Each of these needs a node to itself.
	together(t, c, "whole-node", []subtest{
		{"reuse", on(rebelNode, testReuse)},
		{"admin-access", on(atomNode, testAdminAccess)},
	})
	together(t, c, "claims-combined-differently", []subtest{
		{"together-then-alone", on(atomNode, testClaimsTogetherThenAlone)},
		{"alone-then-together", on(rebelNode, testClaimsAloneThenTogether)},
	})
	testConvertedLimits(t, c)
	t.Run("restart-without-the-agent", func(t *testing.T) { testRestartWithoutTheAgent(t, c, rebelNode) })
	t.Run("agent-returns", func(t *testing.T) { testPodIsWokenWhenTheAgentReturns(t, c, rebelNode) })
	t.Run("two-claims-cr13", func(t *testing.T) { testTwoClaims(t, c, rebelNode) })
	together(t, c, "fault", []subtest{
		{"chip", on(rebelNode, testFaultWithoutTaints)},
		{"block", testBrokenBlocks},
	})
	together(t, c, "shapes", []subtest{
		{"quota", testTeamQuota},
		{"beside-nic", testBesideNIC},
	})
	t.Run("family-classes", func(t *testing.T) { testFamilyClasses(t, c) })
	t.Run("demo", func(t *testing.T) { testDemo(t, c) })
	t.Run("released-docs", func(t *testing.T) { testReleasedPodExample(t, c) })
	t.Run("reboot", func(t *testing.T) { testReboot(t, c, npuNode{atomNode, v1alpha1.APIDRA}) })
	splitAPIs(t, c)
	t.Run("limits-fill-both-apis", func(t *testing.T) { testLimitsFillBothAPIs(t, c) })
	t.Run("change-over", func(t *testing.T) { testWaitingPodFollowsChangeOver(t, c) })
	t.Run("nothing-left", func(t *testing.T) { c.ExpectNothingLeft(t, atomNode, rebelNode) })
}
