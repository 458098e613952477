//go:build kueue

package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const lacksQuota = "insufficient unused quota for rebellions.ai/npu"

// TestKueue runs demo/kueue with the real Kueue from its own chart. Run it with `make test-kueue`.
func TestKueue(t *testing.T) {
	programs, chart, err := tools.Kueue(t.Context())
	harness.Check(t, err)
	// Two cards have eight NPUs, which is the sum of the two teams' quotas.
	c := harness.Start(t, lab.Config{Nodes: []lab.NodeConfig{{Name: atomNode, Hardware: new(sim.Cards("1250", 2))}}})
	installKueue(t, c, programs, chart)

	t.Run("share-and-borrow", func(t *testing.T) { testKueueShares(t, c) })
	t.Run("gang", func(t *testing.T) { testKueueGang(t, c) })
	t.Run("reclaim", func(t *testing.T) { testKueueReclaims(t, c) })
	t.Run("own-preemption", func(t *testing.T) { testKueuesPodsAreNoVictims(t, c) })
	t.Run("preemption-condition", func(t *testing.T) { testKueueIsNamedAsObstacle(t, c) })
	t.Run("plain-pods", func(t *testing.T) { testKueueCountsPlainPods(t, c) })
	t.Run("aligned-plain-pod", func(t *testing.T) { testKueueHoldsAlignedPod(t, c) })
}

func installKueue(t *testing.T, c *harness.Cluster, programs, chart string) {
	demo := filepath.Join(c.Repository, "demo", "kueue")
	harness.Check(t, c.ImportPrograms(t.Context(), "example.com/kueue:1", programs))
	_, err := c.Helm(t.Context(), "install", "kueue", chart, "--namespace=kueue-system", "--create-namespace",
		"--values="+filepath.Join(demo, "values.yaml"), "--set=controllerManager.replicas=0",
		"--set-json", `controllerManager.manager.image={"repository":"example.com/kueue","tag":"1","pullPolicy":"Never"}`)
	harness.Check(t, err)
	// The lab's API server cannot authenticate to an aggregated API, and one that is unavailable makes discovery fail.
	_, err = c.Kubectl(t.Context(), "delete", "apiservice", "v1beta1.visibility.kueue.x-k8s.io", "v1beta2.visibility.kueue.x-k8s.io")
	harness.Check(t, err)
	// The chart runs /manager, but the lab's image has the program on its PATH.
	_, err = c.Kubectl(t.Context(), "patch", "deployment", "kueue-controller-manager", "--namespace=kueue-system",
		`--patch={"spec":{"replicas":1,"template":{"spec":{"containers":[{"name":"manager","command":["kueue"]}]}}}}`)
	harness.Check(t, err)
	// Kueue writes its certificate to a Secret, and serves only once the kubelet has brought that to its pod.
	harness.EventuallyAfter(t, 2*time.Minute, "Kueue's webhook", func(ctx context.Context) error {
		_, err := c.Kubectl(ctx, "apply", "--filename="+filepath.Join(demo, "cluster.yaml"))
		return err
	})
}

func testKueueShares(t *testing.T, c *harness.Cluster) {
	a, b := newTeam(t, c, "team-a"), newTeam(t, c, "team-b")
	a.run("train", 1, 4)
	b.run("train", 1, 4)
	a.submit("extra")
	a.expectHeld("extra", lacksQuota, "4 more needed")
	a.awaitUsage(4, 0)
	b.awaitUsage(4, 0)

	b.kubectl("delete", "job", "train")
	a.awaitJob("extra", 1, 4)
	a.awaitUsage(8, 4)
}

func testKueueGang(t *testing.T, c *harness.Cluster) {
	a, b := newTeam(t, c, "team-a"), newTeam(t, c, "team-b")
	a.run("train", 1, 4)
	// The four free chips would do for two of its three pods.
	b.submit("gang")
	b.expectHeld("gang", lacksQuota, "2 more needed")

	a.kubectl("delete", "job", "train")
	b.awaitJob("gang", 3, 2)
}

func testKueueReclaims(t *testing.T, c *harness.Cluster) {
	a, b := newTeam(t, c, "team-a"), newTeam(t, c, "team-b")
	own := a.run("train", 1, 4)[0]
	a.run("extra", 1, 4)
	b.submit("train")
	b.expectHeld("train", lacksQuota)

	b.run("urgent", 1, 4)
	a.expectHeld("extra", "Preempted", "reclamation within the cohort")
	expectUndisturbed(t, a.Namespace, own, a.FromDRA(own, "main"))
	a.awaitUsage(4, 0)
}

func testKueuesPodsAreNoVictims(t *testing.T, c *harness.Cluster) {
	a, outside := newTeam(t, c, "team-a"), c.Namespace(t)
	queued := a.run("train", 1, 4)[0]
	given := a.FromDRA(queued, "main")
	outside.Run(harness.Pod("batch", "", harness.Limited("main", harness.Resource, 4)))

	// The controller takes these in order, so the first has had its turn when the second gets its victim.
	createImportantPod(t, c, outside, "first", 8)
	createImportantPod(t, c, outside, "second", 4)
	awaitEvent(t, c, outside.Name, "batch", "NPUPreempted", atomNode)
	outside.AwaitReady("second")
	harness.Check(t, unscheduled(outside, "first"))
	expectUndisturbed(t, a.Namespace, queued, given)
}

func testKueueIsNamedAsObstacle(t *testing.T, c *harness.Cluster) {
	a, outside := newTeam(t, c, "team-a"), c.Namespace(t)
	a.run("train", 1, 4)
	createImportantPod(t, c, outside, "important", 8)
	harness.Eventually(t, "the preemption to be blocked", func(context.Context) error {
		conditions := outside.Pod("important").Status.Conditions
		for _, condition := range conditions {
			isBlocked := condition.Type == "rebellions.ai/NPUPreemption" && condition.Reason == "Blocked"
			if isBlocked && strings.Contains(condition.Message, "are Kueue's") {
				t.Log(condition.Message)
				return nil
			}
		}
		return fmt.Errorf("the conditions are %+v", conditions)
	})
}

// createImportantPod returns once the scheduler has found no room for a new pod of high priority.
func createImportantPod(t *testing.T, c *harness.Cluster, ns *harness.Namespace, name string, npus int) {
	t.Helper()
	applyDemo(t, c, ns, "scheduling/priority-class.yaml")
	pod := harness.Pod(name, "", harness.Limited("main", harness.Resource, npus))
	pod.Spec.PriorityClassName = "npu-urgent"
	ns.Create(pod)
	ns.AwaitUnschedulable(name)
}

func testKueueCountsPlainPods(t *testing.T, c *harness.Cluster) {
	a, b := newTeam(t, c, "team-a"), newTeam(t, c, "team-b")
	applyDemo(t, c, a.Namespace, "kueue/deployment.yaml")
	a.awaitPods(client.MatchingLabels{"app": "serve"}, 1, 4)
	a.awaitUsage(4, 0)
	b.run("train", 1, 4)
	// The claim for one NPU has no selector, so this pod needs no annotation.
	a.Create(harness.Pod("single", "", harness.Limited("main", harness.Resource, 1)))
	expectWhy(t, c, a.Namespace, "single", "Gated", "in the queue default", lacksQuota, "1 more needed")

	b.kubectl("delete", "job", "train")
	a.awaitPod("single", 1)
	a.awaitUsage(5, 1)
}

// testKueueHoldsAlignedPod shows that a claim which Kueue cannot count does not get past it, though all quota is free.
func testKueueHoldsAlignedPod(t *testing.T, c *harness.Cluster) {
	a := newTeam(t, c, "team-a")
	for name, count := range map[string]int{"one-block": 4, "two-blocks": 3} {
		a.Create(harness.Pod(name, "", harness.Limited("main", harness.Resource, count)))
		expectWhy(t, c, a.Namespace, name, "Gated", "Inadmissible", "are not supported", "rebellions.ai/npu.placement: any")
		harness.Check(t, unscheduled(a.Namespace, name))
	}
}

// team is a namespace whose default queue leads to one of the demo's ClusterQueues.
type team struct {
	*harness.Namespace
	t     *testing.T
	c     *harness.Cluster
	queue string
}

func newTeam(t *testing.T, c *harness.Cluster, queue string) team {
	m := team{c.Namespace(t), t, c, queue}
	applyDemo(t, c, m.Namespace, "kueue/"+queue+".yaml")
	// Kueue labels nothing for a default queue that it has yet to see.
	m.kubectl("wait", "localqueue/default", "--for=condition=Active", "--timeout=90s")
	m.awaitUsage(0, 0)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.kubectl("get", "workloads", "--output=jsonpath={range .items[*]}{.metadata.name} {.status}{'\\n'}{end}"))
		}
		// They would replace the pods that the namespace's own cleanup deletes.
		m.kubectl("delete", "jobs,deployments", "--all")
	})
	return m
}

func (m team) kubectl(args ...string) string {
	m.t.Helper()
	out, err := m.c.Kubectl(context.Background(), append(args, "--namespace="+m.Name)...)
	harness.Check(m.t, err)
	return out
}

func (m team) submit(job string) {
	m.t.Helper()
	applyDemo(m.t, m.c, m.Namespace, "kueue/job-"+job+".yaml")
}

// run is submit and then awaitJob.
func (m team) run(job string, pods, npus int) []string {
	m.t.Helper()
	m.submit(job)
	return m.awaitJob(job, pods, npus)
}

func (m team) awaitJob(job string, pods, npus int) []string {
	m.t.Helper()
	return m.awaitPods(client.MatchingLabels{batchv1.JobNameLabel: job}, pods, npus)
}

// awaitPods waits until that many pods run with that many NPUs each, and returns their names.
func (m team) awaitPods(labels client.MatchingLabels, pods, npus int) (names []string) {
	m.t.Helper()
	for _, pod := range m.awaitPodCount(labels, pods) {
		m.awaitPod(pod.Name, npus)
		names = append(names, pod.Name)
	}
	return names
}

func (m team) awaitPod(name string, npus int) {
	m.t.Helper()
	m.AwaitReady(name)
	given := m.FromDRA(name, "main")
	expectCount(m.t, given, npus, atomNode)
	m.ExpectNPUs(name, "main", given)
}

func (m team) awaitPodCount(labels client.MatchingLabels, count int) []corev1.Pod {
	m.t.Helper()
	var list corev1.PodList
	harness.Eventually(m.t, fmt.Sprintf("%d pods with %v", count, labels), func(ctx context.Context) error {
		err := m.c.API.List(ctx, &list, client.InNamespace(m.Name), labels)
		return errors.Join(err, differs(count, len(list.Items)))
	})
	return list.Items
}

// expectHeld waits until `kubectl rbln why` quotes Kueue's decision on a Job, which must be suspended and without pods.
func (m team) expectHeld(job string, texts ...string) {
	m.t.Helper()
	// Until then `why` knows nothing of that name, and fails.
	awaitEvent(m.t, m.c, m.Name, job, "CreatedWorkload", "")
	expectWhy(m.t, m.c, m.Namespace, job, "Gated", append(texts, "Kueue holds this Job back in the queue default")...)
	harness.Check(m.t, differs("true", m.kubectl("get", "job", job, "--output=jsonpath={.spec.suspend}")))
	m.awaitPodCount(client.MatchingLabels{batchv1.JobNameLabel: job}, 0)
}

// awaitUsage waits until Kueue counts that many NPUs for the team, of which some are borrowed.
func (m team) awaitUsage(total, borrowed int) {
	m.t.Helper()
	const npus = `.status.flavorsUsage[0].resources[?(@.name=="rebellions.ai/npu")]`
	harness.Eventually(m.t, "the total and borrowed NPUs of "+m.queue, func(context.Context) error {
		got := m.kubectl("get", "clusterqueue", m.queue, "--output=jsonpath={"+npus+".total} {"+npus+".borrowed}")
		return differs(fmt.Sprint(total, borrowed), got)
	})
}
