package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// testScheduling runs demo/scheduling, and asks `kubectl rbln why` about each pod that waits.
// It needs atomNode on DRA and rebelNode on the device plugin, both empty.
func testScheduling(t *testing.T, c *harness.Cluster) {
	t.Run("mistakes", func(t *testing.T) { testWhyMistakes(t, c) })
	applyDemo(t, c, c.Namespace(t), "scheduling/priority-class.yaml")
	together(t, c, "contention", []subtest{{"dra", testClaimsContend}, {"device-plugin", testLimitsContend}})
}

func testLimitsContend(t *testing.T, c *harness.Cluster) {
	ns, node := c.Namespace(t), npuNode{rebelNode, v1alpha1.APIDevicePlugin}
	applyDemo(t, c, ns, "scheduling/batch-limits.yaml")
	ns.AwaitReady("batch-limits")
	applyDemo(t, c, ns, "scheduling/urgent-limits.yaml")
	awaitEvent(t, c, ns.Name, "batch-limits", "Preempted", rebelNode)
	node.await(t, ns, "urgent-limits", 4)

	node.create(ns, "waiter", 1)
	ns.AwaitUnschedulable("waiter")
	expectWhy(t, c, ns, "waiter", "TooFewFree", "0 free of 4", "held by pod "+ns.Name+"/urgent-limits")
	taintThenFail(t, c, ns, rebelNode, "urgent-limits", func() {
		applyDemo(t, c, ns, "scheduling/node-toleration.yaml")
		node.await(t, ns, "research", 1)
		expectWhy(t, c, ns, "research", "NotWaiting", "runs on node "+rebelNode)
	})
}

func testClaimsContend(t *testing.T, c *harness.Cluster) {
	ns, first := c.Namespace(t), chipsOf(t, c, atomNode)[0]
	applyDemo(t, c, ns, "scheduling/batch-claim.yaml")
	ns.AwaitReady("batch-claim")
	applyDeviceTaint(t, c)

	ns.Create(harness.Pod("equal", atomNode, harness.Limited("main", harness.Resource, 1)))
	ns.AwaitUnschedulable("equal")
	expectWhy(t, c, ns, "equal", "TooFewFree", "0 free of 32", "held by claim "+ns.Name+"/"+ns.ClaimOf("batch-claim"))
	ns.Delete("equal")
	// From Kubernetes 1.36 this pod keeps its limits, and the scheduler makes its claim.
	unconverted := harness.Pod("urgent-limits", atomNode, harness.Limited("main", harness.Resource, 1))
	unconverted.Annotations, unconverted.Spec.PriorityClassName = map[string]string{"rebellions.ai/npu.placement": "any"}, "npu-urgent"
	ns.Run(unconverted)
	awaitEvent(t, c, ns.Name, "batch-claim", "NPUPreempted", atomNode)
	ns.Delete("urgent-limits")
	applyDemo(t, c, ns, "scheduling/urgent-claim.yaml")
	ns.AwaitReady("urgent-claim")

	at := func(pod, address string) {
		ns.Claim(pod, harness.Request("npus", 1, fmt.Sprintf(`device.attributes["resource.kubernetes.io"].pciBusID == %q`, address)))
		ns.Create(harness.Pod(pod, atomNode, harness.Container("main", pod)))
		ns.AwaitUnschedulable(pod)
	}
	at("intolerant", first)
	expectWhy(t, c, ns, "intolerant", "DeviceTaint", harness.DeviceName(first)+": device taint example.com/burn-in")
	applyDemo(t, c, ns, "scheduling/device-toleration.yaml")
	ns.AwaitReady("burn-in")
	harness.Check(t, differs([]string{first}, ns.Allocated(ns.ClaimOf("burn-in")).Addresses))

	at("waiter", ns.Allocated(ns.ClaimOf("urgent-claim")).Addresses[0])
	taintThenFail(t, c, ns, atomNode, "urgent-claim", func() {})
}

// applyDeviceTaint applies the demo's rule until the test ends, in the version that the cluster serves.
func applyDeviceTaint(t *testing.T, c *harness.Cluster) {
	data, err := os.ReadFile(filepath.Join(c.Repository, "demo/scheduling/device-taint.yaml"))
	harness.Check(t, err)
	manifest := string(data)
	if !c.AtLeast(t, 37) {
		manifest = strings.Replace(manifest, "apiVersion: resource.k8s.io/v1", "apiVersion: resource.k8s.io/v1alpha3", 1)
	}
	harness.Check(t, c.Apply(t.Context(), "default", manifest))
	t.Cleanup(func() {
		_, err := c.Kubectl(context.Background(), "delete", "devicetaintrule", "burn-in")
		harness.Check(t, err)
	})
}

// taintThenFail takes the pod "waiter", which waits for a holder, past a node taint to a failed
// prepare. The taint comes while the holder is there, so the scheduler has seen it in time.
func taintThenFail(t *testing.T, c *harness.Cluster, ns *harness.Namespace, node, holder string, whileTainted func()) {
	t.Helper()
	const taint = "example.com/team=research:NoSchedule"
	_, err := c.Kubectl(t.Context(), "taint", "node", node, taint)
	harness.Check(t, err)
	ns.Delete(holder)
	whileTainted()
	expectWhy(t, c, ns, "waiter", "NodeTaint", node, taint)

	host := c.Hardware(t, node)
	harness.Check(t, host.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Fail}}))
	defer func() { harness.Check(t, host.SetFaults(sim.Faults{})) }()
	_, err = c.Kubectl(t.Context(), "taint", "node", node, taint+"-")
	harness.Check(t, err)
	expectWhy(t, c, ns, "waiter", "PrepareFailed", node, "rbln-smi")
}
