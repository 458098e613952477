package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

var shortHoldDown = []string{"--set", "agent.env[0].name=HEALTH_HOLD_DOWN", "--set", "agent.env[0].value=2s"}

// npuNode is a node and the API that it uses, for tests that are the same in both.
type npuNode struct {
	name string
	api  v1alpha1.API
}

// onEach makes a subtest for each node, named after its API.
func onEach(nodes []npuNode, run func(*testing.T, *harness.Cluster, npuNode)) (subtests []subtest) {
	for _, node := range nodes {
		subtests = append(subtests, subtest{string(node.api), func(t *testing.T, c *harness.Cluster) { run(t, c, node) }})
	}
	return subtests
}

// create creates a pod whose container "main" asks for NPUs. With DRA it has a claim of its own name.
func (n npuNode) create(ns *harness.Namespace, pod string, count int) {
	container := harness.Limited("main", harness.Resource, count)
	if n.api == v1alpha1.APIDRA {
		ns.Claim(pod, harness.Request("npus", count))
		container = harness.Container("main", pod)
	}
	ns.Create(harness.Pod(pod, n.name, container))
}

// given returns the NPUs that Kubernetes chose for such a pod.
func (n npuNode) given(ns *harness.Namespace, pod string) harness.NPUs {
	if n.api == v1alpha1.APIDRA {
		return ns.Allocated(pod)
	}
	return ns.FromPlugin(pod, "main")
}

// await waits until such a pod is ready, and checks and returns its NPUs.
func (n npuNode) await(t *testing.T, ns *harness.Namespace, pod string, count int) harness.NPUs {
	t.Helper()
	ns.AwaitReady(pod)
	npus := n.given(ns, pod)
	expectCount(t, npus, count, n.name)
	ns.ExpectNPUs(pod, "main", npus)
	return npus
}

// run is create and then await.
func (n npuNode) run(t *testing.T, ns *harness.Namespace, pod string, count int) harness.NPUs {
	t.Helper()
	n.create(ns, pod, count)
	return n.await(t, ns, pod, count)
}

// offered counts the NPUs that the scheduler may use, held or not.
func (n npuNode) offered(ctx context.Context, c *harness.Cluster) (count int, err error) {
	if n.api == v1alpha1.APIDevicePlugin {
		var node corev1.Node
		err = c.API.Get(ctx, client.ObjectKey{Name: n.name}, &node)
		allocatable := node.Status.Allocatable[harness.Resource]
		return int(allocatable.Value()), err
	}
	published, err := c.Slices(ctx, n.name)
	for _, slice := range published {
		for _, device := range slice.Spec.Devices {
			if len(device.Taints) == 0 {
				count++
			}
		}
	}
	return count, err
}

// awaitOffered waits until the node offers all its NPUs but for some number.
func (n npuNode) awaitOffered(t *testing.T, c *harness.Cluster, missing int) {
	t.Helper()
	want := len(c.Hardware(t, n.name).Devices()) - missing
	harness.Eventually(t, fmt.Sprintf("%s to offer %d NPUs", n.name, want), func(ctx context.Context) error {
		got, err := n.offered(ctx, c)
		return errors.Join(err, differs(want, got))
	})
}

// awaitEvent waits for an event with a text in its message. An empty namespace or object matches any.
func awaitEvent(t *testing.T, c *harness.Cluster, namespace, object, reason, text string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the event %s with %q on %s/%s", reason, text, namespace, object), func(ctx context.Context) error {
		var events corev1.EventList
		if err := c.API.List(ctx, &events, client.InNamespace(namespace), client.MatchingFields{"reason": reason}); err != nil {
			return err
		}
		var others []string
		for _, event := range events.Items {
			if (object == "" || event.InvolvedObject.Name == object) && strings.Contains(event.Message, text) {
				return nil
			}
			others = append(others, event.InvolvedObject.Name+": "+event.Message)
		}
		return fmt.Errorf("there are only %q", others)
	})
}

// awaitResourceHealth waits until a pod's status counts so many NPUs as healthy and unhealthy.
func awaitResourceHealth(t *testing.T, ns *harness.Namespace, pod string, healthy, unhealthy int) {
	t.Helper()
	harness.Eventually(t, "the health of the NPUs in the status of "+pod, func(context.Context) error {
		statuses := harness.StatusOf(ns.Pod(pod), "main").AllocatedResourcesStatus
		got := map[corev1.ResourceHealthStatus]int{}
		for _, status := range statuses {
			for _, resource := range status.Resources {
				got[resource.Health]++
			}
		}
		if got[corev1.ResourceHealthStatusHealthy] != healthy || got[corev1.ResourceHealthStatusUnhealthy] != unhealthy {
			return fmt.Errorf("it is %v, want %d healthy and %d unhealthy", statuses, healthy, unhealthy)
		}
		return nil
	})
}

// expectAvoidedUntil checks that no new pod on an idle node gets a chip, until it is restored.
func expectAvoidedUntil(t *testing.T, c *harness.Cluster, ns *harness.Namespace, node npuNode, address string, restore func()) {
	t.Helper()
	count := len(c.Hardware(t, node.name).Devices())
	if rest := node.run(t, ns, "rest", count-1); slices.Contains(rest.Addresses, address) {
		t.Errorf("a new pod got %s", address)
	}
	node.create(ns, "last", 1)
	ns.AwaitUnschedulable("last")
	restore()
	harness.Check(t, differs([]string{address}, node.await(t, ns, "last", 1).Addresses))
}

// testFault needs device taints, and the health of devices in a pod's status.
func testFault(t *testing.T, c *harness.Cluster, node npuNode) {
	ns, host := c.Namespace(t), c.Hardware(t, node.name)
	npus := node.run(t, ns, "holder", 3)
	awaitResourceHealth(t, ns, "holder", 3, 0)

	address := npus.Addresses[1]
	name := harness.DeviceName(address)
	harness.Check(t, host.SetStatus(address, sim.Fault))
	node.awaitOffered(t, c, 1)
	if node.api == v1alpha1.APIDRA && !slices.ContainsFunc(onlySlice(t, c, node.name).Spec.Devices, func(d resourcev1.Device) bool {
		return d.Name == name && len(d.Taints) == 1 && d.Taints[0].Key == harness.Driver+"/unhealthy"
	}) {
		t.Errorf("%s is not in the slice with its taint", name)
	}
	awaitResourceHealth(t, ns, "holder", 2, 1)
	awaitEvent(t, c, ns.Name, "holder", "NPUUnhealthy", name)
	awaitEvent(t, c, "", node.name, "NPUUnhealthy", name)
	expectUndisturbed(t, ns, "holder", npus)

	ns.Delete("holder")
	expectAvoidedUntil(t, c, ns, node, address, func() { harness.Check(t, host.SetStatus(address, sim.Ready)) })
	awaitEvent(t, c, "", node.name, "NPURecovered", name)
	awaitResourceHealth(t, ns, "last", 1, 0)
}

// testFaultWithoutTaints is for a cluster that uses DRA and drops device taints.
func testFaultWithoutTaints(t *testing.T, c *harness.Cluster, name string) {
	node, host := npuNode{name, v1alpha1.APIDRA}, c.Hardware(t, name)
	address := host.Devices()[0].Address
	harness.Check(t, host.SetStatus(address, sim.Fault))
	node.awaitOffered(t, c, 1)
	if slices.ContainsFunc(onlySlice(t, c, name).Spec.Devices, func(d resourcev1.Device) bool { return d.Name == harness.DeviceName(address) }) {
		t.Errorf("%s is still in the slice", address)
	}
	expectAvoidedUntil(t, c, c.Namespace(t), node, address, func() { harness.Check(t, host.SetStatus(address, sim.Ready)) })
}

func testOutOfService(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	annotate := func(change string) {
		_, err := c.Kubectl(t.Context(), "annotate", "node", node.name, v1alpha1.OutOfServiceAnnotation+change)
		harness.Check(t, err)
	}
	npus := node.run(t, ns, "holder", 2)
	annotate("=" + harness.DeviceName(npus.Addresses[0]))
	node.awaitOffered(t, c, 1)
	expectUndisturbed(t, ns, "holder", npus)
	ns.Delete("holder")
	expectAvoidedUntil(t, c, ns, node, npus.Addresses[0], func() { annotate("-") })
}
