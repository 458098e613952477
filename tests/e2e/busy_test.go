package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

// TestBusyFleet has the real scheduler pack and preempt on two equal nodes, with the chart's default values.
// Each step goes on from the pods of the step before.
func TestBusyFleet(t *testing.T) {
	nodes := []string{"left", "right"}
	c := harness.Start(t, lab.Config{Nodes: []lab.NodeConfig{
		{Name: nodes[0], Hardware: new(sim.CA25x8())}, {Name: nodes[1], Hardware: new(sim.CA25x8())},
	}})
	ns := c.Namespace(t)
	applyDemo(t, c, ns, "scheduling/priority-class.yaml")
	t.Cleanup(func() {
		harness.Check(t, c.API.DeleteAllOf(context.Background(), &appsv1.Deployment{}, client.InNamespace(ns.Name)))
	})

	// Without packing, both the CPU requests and the Deployment's default spreading would put pods on each node.
	small := harness.Limited("main", harness.Resource, 1)
	small.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	ns.Create(deploymentOf("small", 8, harness.Pod("", "", small).Spec))
	packedOn := awaitReplicas(t, c, ns, "small", 8)
	if len(packedOn) != 1 {
		t.Fatalf("eight pods of one chip are on the nodes %v", packedOn)
	}
	whole := harness.Pod("whole", "", harness.Limited("main", harness.Resource, 32))
	whole.Spec.PriorityClassName = "npu-urgent"
	ns.Run(whole)

	// The backlog fills the rest, has more pods waiting, replaces each pod that is evicted, and ignores every taint.
	backlog := harness.Pod("", "", harness.Limited("main", harness.Resource, 4)).Spec
	backlog.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	ns.Create(deploymentOf("backlog", 9, backlog))
	awaitReplicas(t, c, ns, "backlog", 6)
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "backlog"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(5)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "backlog"}},
	}}
	ns.Create(budget)

	urgent := harness.Pod("urgent", "", harness.Limited("main", harness.Resource, 16))
	urgent.Spec.PriorityClassName = "npu-urgent"
	ns.Create(urgent)
	harness.Eventually(t, "the controller to find the budget", func(context.Context) error {
		if conditions := ns.Pod("urgent").Status.Conditions; len(conditions) < 2 {
			return fmt.Errorf("the pod has the conditions %v", conditions)
		}
		return nil
	})
	expectWhy(t, c, ns, "urgent", "TooFewFree", "a disruption budget protects the pods of lower priority")
	harness.Check(t, c.API.Delete(t.Context(), budget))
	ns.AwaitReady("urgent")
	ns.ExpectNPUs("urgent", "main", ns.FromDRA("urgent", "main"))

	// The cheaper half of the node has four holders, and the other half ten.
	var evicted corev1.EventList
	harness.Check(t, c.API.List(t.Context(), &evicted, client.InNamespace(ns.Name), client.MatchingFields{"reason": "NPUPreempted"}))
	if len(evicted.Items) != 4 {
		t.Errorf("%d pods were evicted, want 4: %v", len(evicted.Items), evicted.Items)
	}
	awaitReplicas(t, c, ns, "small", 8)
	awaitEvent(t, c, ns.Name, "urgent", "NPUPreemptionSucceeded", packedOn[0])
	var node corev1.Node
	harness.Check(t, c.API.Get(t.Context(), client.ObjectKey{Name: packedOn[0]}, &node))
	if len(node.Spec.Taints) > 0 {
		t.Errorf("the node still has the taints %v", node.Spec.Taints)
	}
}

func deploymentOf(name string, replicas int32, spec corev1.PodSpec) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
}

// awaitReplicas waits until so many of a Deployment's pods run, and returns their nodes.
func awaitReplicas(t *testing.T, c *harness.Cluster, ns *harness.Namespace, app string, want int) (nodes []string) {
	t.Helper()
	harness.Eventually(t, "the pods of "+app, func(ctx context.Context) error {
		var pods corev1.PodList
		running := client.MatchingFields{"status.phase": string(corev1.PodRunning)}
		if err := c.API.List(ctx, &pods, client.InNamespace(ns.Name), client.MatchingLabels{"app": app}, running); err != nil {
			return err
		}
		found := map[string]bool{}
		for _, pod := range pods.Items {
			found[pod.Spec.NodeName] = true
		}
		nodes = slices.Sorted(maps.Keys(found))
		return differs(want, len(pods.Items))
	})
	return nodes
}
