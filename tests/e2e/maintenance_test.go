package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// keepPod creates a disruption budget that allows no eviction of the one pod with the label app.
func keepPod(t *testing.T, c *harness.Cluster, ns *harness.Namespace, app string) (relax func()) {
	t.Helper()
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "keep"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
	}}
	ns.Create(budget)
	harness.Eventually(t, "the budget to count its pod", func(ctx context.Context) error {
		current, err := c.Client().PolicyV1().PodDisruptionBudgets(ns.Name).Get(ctx, budget.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return differs(int32(1), current.Status.CurrentHealthy)
	})
	return func() { harness.Check(t, c.API.Delete(t.Context(), budget)) }
}

func expectMatch(t *testing.T, output, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(output) {
		t.Errorf("the output does not match %q:\n%s", pattern, output)
	}
}

// testTeamAndMaintenance looks at a team's chips, drains one of them under its Deployment, and returns it.
func testTeamAndMaintenance(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	chipOf := func(pod string) string {
		ns.AwaitReady(pod)
		if node.api == v1alpha1.APIDRA {
			return harness.DeviceName(ns.FromDRA(pod, "main").Addresses[0])
		}
		return harness.DeviceName(ns.FromPlugin(pod, "main").Addresses[0])
	}
	_, err := c.Kubectl(t.Context(), "create", "quota", "npus", "--namespace="+ns.Name, "--hard=requests.rebellions.ai/npu=3")
	harness.Check(t, err)
	deploy(t, c, ns, "llm", limitsPodOn("", node.name, 1))
	first := awaitReplica(t, c, ns, "llm", "")
	chip := chipOf(first)
	awaitOutput := func(pattern string, args ...string) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("%v to match %q", args, pattern), func(context.Context) error {
			if output := c.Plugin(t, args...); !regexp.MustCompile(pattern).MatchString(output) {
				return errors.New(output)
			}
			return nil
		})
	}
	awaitOutput(`(?m)^`+ns.Name+` +1/3 +1 +0 +0 +2$`, "usage", "-n", ns.Name)
	mine := c.Plugin(t, "status", "-n", ns.Name)
	for _, other := range c.Nodes() {
		if isListed := strings.Contains(mine, "\n"+other.Name()+" "); isListed != (other.Name() == node.name) {
			t.Errorf("want only node %s in the team's status:\n%s", node.name, mine)
		}
	}

	relax := keepPod(t, c, ns, "llm")
	refused, err := c.PluginCommand(t, "drain", node.name, chip, "--reason=ECC errors", "--timeout=5s").CombinedOutput()
	if err == nil || ns.Pod(first).DeletionTimestamp != nil {
		t.Fatalf("the drain has gone past a disruption budget:\n%s", refused)
	}
	relax()
	expectMatch(t, c.Plugin(t, "drain", node.name, chip, "--reason=ECC errors"), "Evicted pod "+ns.Name+"/"+first)
	next := chipOf(awaitReplica(t, c, ns, "llm", first))
	if next == chip {
		t.Errorf("the replacement has the drained chip %s", chip)
	}

	status, err := c.Status(t.Context(), node.name)
	harness.Check(t, err)
	spare := status.Devices[slices.IndexFunc(status.Devices, func(d v1alpha1.Device) bool { return d.Name != chip && d.Name != next })]
	c.Plugin(t, "drain", node.name, spare.MetricsName, "--reason=hot")
	node.awaitOffered(t, c, 2)
	chips := c.Plugin(t, "status", node.name)
	expectMatch(t, chips, chip+` .* ECC errors`)
	expectMatch(t, chips, spare.Name+` .* hot`)

	c.Plugin(t, "return", node.name, chip, spare.Name)
	node.awaitOffered(t, c, 0)
}

// testPodIsWokenWhenTheAgentReturns keeps the agent away with a quota, until the kubelet has failed to prepare a pod.
func testPodIsWokenWhenTheAgentReturns(t *testing.T, c *harness.Cluster, name string) {
	ns, node := c.Namespace(t), npuNode{name, v1alpha1.APIDRA}
	kubectl := func(args ...string) {
		t.Helper()
		_, err := c.Kubectl(t.Context(), append(args, "--namespace="+harness.SystemNamespace)...)
		harness.Check(t, err)
	}
	agent, err := c.ReadyPod(t.Context(), "rbln-node", name)
	harness.Check(t, err)
	kubectl("create", "quota", "no-pods", "--hard=pods=0")
	kubectl("wait", "quota/no-pods", "--for=jsonpath={.status.hard.pods}=0")
	kubectl("delete", "pod", agent.Name)
	node.create(ns, "job", 1)
	awaitEvent(t, c, ns.Name, "job", "FailedPrepareDynamicResources", "")
	kubectl("delete", "quota", "no-pods")

	node.await(t, ns, "job", 1)
	pod := ns.Pod("job")
	if pod.Annotations["rebellions.ai/npu-agent-returned"] == "" {
		t.Error("the pod was left to the kubelet's own next try")
	}
	agent, err = c.ReadyPod(t.Context(), "rbln-node", name)
	harness.Check(t, err)
	startOf := func(pod *corev1.Pod) metav1.Time { return pod.Status.ContainerStatuses[0].State.Running.StartedAt }
	t.Logf("the pod started %s after the agent", startOf(pod).Sub(startOf(agent).Time))
}
