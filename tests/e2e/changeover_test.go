package e2e_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// kubeletMemory is how long a kubelet remembers a device plugin that has gone. No setting changes it.
const kubeletMemory = 5 * time.Minute

var waitForKubelet = flag.Bool("wait-for-kubelet", false, "wait minutes for the kubelet to forget the device plugin and to retry pods, rather than hurry it")

func askForAPI(t *testing.T, c *harness.Cluster, node string, api v1alpha1.API) {
	t.Helper()
	_, err := c.Kubectl(t.Context(), "label", "--overwrite", "node", node, apiLabel+"="+string(api))
	harness.Check(t, err)
}

func awaitAPI(t *testing.T, c *harness.Cluster, node string, api v1alpha1.API) {
	t.Helper()
	harness.Eventually(t, node+" to use "+string(api), func(ctx context.Context) error {
		status, err := c.Status(ctx, node)
		if err == nil && (status.API != api || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady)) {
			err = fmt.Errorf("it has %s and %v", status.API, status.Conditions)
		}
		return err
	})
}

// waitsFor returns nil if a node is changing its API, names these holders, and offers no NPU through either API.
func waitsFor(ctx context.Context, c *harness.Cluster, name string, holders ...string) error {
	var node corev1.Node
	status, statusErr := c.Status(ctx, name)
	published, slicesErr := c.Slices(ctx, name)
	if err := errors.Join(statusErr, slicesErr, c.API.Get(ctx, client.ObjectKey{Name: name}, &node)); err != nil {
		return err
	}
	if allocatable := node.Status.Allocatable[harness.Resource]; !allocatable.IsZero() {
		return fmt.Errorf("the Node offers %s NPUs", &allocatable)
	}
	for _, slice := range published {
		if len(slice.Spec.Devices) > 0 {
			return fmt.Errorf("slice %s offers %d NPUs", slice.Name, len(slice.Spec.Devices))
		}
	}
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady)
	for _, holder := range holders {
		if ready == nil || ready.Reason != "ChangingAPI" || !strings.Contains(ready.Message, holder) {
			return fmt.Errorf("the condition %v does not name %s", ready, holder)
		}
	}
	return nil
}

// expectUndisturbed checks that a pod's first container is still running, with its NPUs.
func expectUndisturbed(t *testing.T, ns *harness.Namespace, name string, npus harness.NPUs) {
	t.Helper()
	pod := ns.Pod(name)
	if status := harness.StatusOf(pod, "main"); pod.DeletionTimestamp != nil || status.RestartCount > 0 || status.State.Running == nil {
		t.Fatalf("pod %s was disturbed: %+v", name, pod.Status)
	}
	expectEquipped(t, ns, name, "main", npus)
}

func unscheduled(ns *harness.Namespace, name string) error {
	if pod := ns.Pod(name); pod.Spec.NodeName != "" {
		return fmt.Errorf("pod %s is %s on %s %s", name, pod.Status.Phase, pod.Spec.NodeName, pod.Status.Message)
	}
	return nil
}

func testChangeToDevicePlugin(t *testing.T, c *harness.Cluster, node string) {
	ns, count := c.Namespace(t), len(c.Hardware(t, node).Devices())
	ns.Claim("npus", harness.Request("npus", 2))
	ns.Run(
		harness.Pod("by-claim", node, harness.Container("main", "npus")),
		harness.Pod("by-limits", node, harness.Limited("main", harness.Resource, 4)),
	)
	byClaim, byLimits := ns.Allocated("npus"), ns.FromDRA("by-limits", "main")
	generated := ns.Name + "/" + ns.ClaimOf("by-limits")

	askForAPI(t, c, node, v1alpha1.APIDevicePlugin)
	harness.Eventually(t, "the node to wait for both claims", func(ctx context.Context) error { return waitsFor(ctx, c, node, ns.Name+"/npus", generated) })
	ns.Create(harness.Pod("next", node, harness.Limited("main", harness.Resource, count)))
	expectUndisturbed(t, ns, "by-claim", byClaim)
	ns.Delete("by-claim")
	c.ThroughPasses(t, []string{node}, "the node to wait for the last claim", func(ctx context.Context) error {
		return errors.Join(waitsFor(ctx, c, node, generated), unscheduled(ns, "next"))
	})
	expectUndisturbed(t, ns, "by-limits", byLimits)

	ns.Delete("by-limits")
	awaitAPI(t, c, node, v1alpha1.APIDevicePlugin)
	ns.AwaitReady("next")
	npus := ns.FromPlugin("next", "main")
	expectCount(t, npus, count, node)
	expectEquipped(t, ns, "next", "main", npus)
}

func testChangeToDRA(t *testing.T, c *harness.Cluster, node string) {
	ns, kubelet := c.Namespace(t), c.Node(node)
	ns.Run(harness.Pod("old", node, harness.Limited("main", harness.Resource, 2)))
	old := ns.FromPlugin("old", "main")
	ns.Claim("npus", harness.Request("npus", 2))
	ns.Create(harness.Pod("by-claim", node, harness.Container("main", "npus")))

	askForAPI(t, c, node, v1alpha1.APIDRA)
	waiting := func(ctx context.Context) error {
		return errors.Join(waitsFor(ctx, c, node, "Pod "+ns.Name+"/old"), unscheduled(ns, "by-claim"))
	}
	harness.Eventually(t, "the node to wait for the pod", waiting)
	ns.Create(harness.Pod("by-limits", node, harness.Limited("main", harness.Resource, 2)))
	c.ThroughPasses(t, []string{node}, "the node to keep waiting", waiting)
	expectUndisturbed(t, ns, "old", old)

	ns.Delete("old")
	awaitAPI(t, c, node, v1alpha1.APIDRA)
	ns.AwaitReady("by-claim")

	if !c.AtLeast(t, 35) {
		awaitPluginForgotten(t, c, ns, node)
	}
	ns.AwaitReady("by-limits")
	byLimits := ns.FromDRA("by-limits", "main")
	expectCount(t, byLimits, 2, node)

	// The old resource does not come back with the kubelet.
	harness.Check(t, kubelet.RestartKubelet(t.Context()))
	ns.AwaitReachable("by-claim", "main")
	expectUndisturbed(t, ns, "by-claim", ns.Allocated("npus"))
	ns.Delete("by-claim")
	ns.Run(harness.Pod("later", node, harness.Limited("main", harness.Resource, 2)))
	expectEquipped(t, ns, "later", "main", ns.FromDRA("later", "main"))
	expectUndisturbed(t, ns, "by-limits", byLimits)
}

// awaitPluginForgotten checks that the pod "by-limits" waits while the kubelet remembers the device plugin,
// also after a restart. A 1.34 kubelet would fail the pod until then.
func awaitPluginForgotten(t *testing.T, c *harness.Cluster, ns *harness.Namespace, node string) {
	kubelet := c.Node(node)
	remembered := func(ctx context.Context) error {
		status, err := c.Status(ctx, node)
		if err == nil && !meta.IsStatusConditionFalse(status.Conditions, v1alpha1.NodeDevicePluginGone) {
			err = fmt.Errorf("the conditions are %v", status.Conditions)
		}
		return errors.Join(err, unscheduled(ns, "by-limits"))
	}
	harness.Check(t, remembered(t.Context()))
	harness.Check(t, kubelet.RestartKubelet(t.Context()))
	c.ThroughPasses(t, []string{node}, "the pod with limits to wait, and the node to say why", remembered)
	if *waitForKubelet {
		harness.EventuallyAfter(t, kubeletMemory, "the pod with limits to be scheduled", func(context.Context) error {
			if unscheduled(ns, "by-limits") == nil {
				return errors.New("it has no node")
			}
			return nil
		})
	} else {
		harness.Check(t, kubelet.StopKubelet(t.Context()))
		harness.Check(t, os.Remove(kubelet.Root()+harness.KubeletCheckpoint))
		harness.Check(t, kubelet.StartKubelet(t.Context()))
	}
}
