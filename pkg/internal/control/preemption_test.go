package control_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/packing"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
	"rbln-npu-operator/tests/lab/tools"
)

// TestScheduling has a real API server and no scheduler. The end-to-end tests show that the real scheduler follows.
func TestScheduling(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	s.leadServiceHere(t)
	s.addPriorityClasses(t)
	_, stop := s.startWithWebhooks(t)
	s.addArena(t, "first")
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "ConvertedToClaims", "")

	// Each case has a node and a namespace of its own, and they mostly wait.
	var cases sync.WaitGroup
	for name, test := range map[string]func(arena){
		"packing": testPacking, "cheapest": testCheapestBlock, "shared": testSharedClaimAndSelector, "budget": testBudget,
		"spared": testSparedPods, "unfit": testPodThatCannotRun, "alike": testWinnersThatAreAlike, "leaving": testLeavingHolder,
		"once": testNoSecondRound, "swap": testWinnersThatSwapChips, "overtake": testHigherPriorityGoesFirst, "replicas": testPodsOfOneClaim,
		"nominated": testNominatedPod,
	} {
		cases.Go(func() { t.Run(name, func(t *testing.T) { test(s.addArena(t, name)) }) })
	}
	cases.Wait()
	t.Run("tiers", s.testTiers)
	token := s.tokenOf(t, "scraper")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "scraper", "--clusterrole=rbln-metrics-reader", "--serviceaccount="+namespace+":scraper")
	s.awaitSeries(t, token, `preemptions_total{result="succeeded"} 2`, `preemptions_total{result="failed"} 1`, `preempted_pods_total 14`)
	stop()
	t.Run("crashes", s.testCrashes)
}

func testPacking(a arena) {
	isPacked := func(pod *corev1.Pod) bool {
		a.create(pod, client.DryRunAll)
		return strings.Count(pod.Spec.Affinity.String(), packing.TierLabel) == packing.Tiers && len(pod.Spec.TopologySpreadConstraints) == 1
	}
	limited := limitsPod("limits", rbln.Resource, 2)
	a.create(countClaim("npus", rbln.DRADriver, 1))
	a.create(countClaim("gpus", "gpu.example.com", 1))
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: named("shape")}
	template.Spec.Spec.Devices = shape.Shape{NPUs: 4, NICs: shape.NICs{Count: 2}}.Claim()
	a.create(template)
	fromTemplate := func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims[0] = corev1.PodResourceClaim{Name: "npus", ResourceClaimTemplateName: &template.Name}
	}
	optOut := func(pod *corev1.Pod) { pod.Annotations = map[string]string{packing.Annotation: "false"} }
	for pod, want := range map[*corev1.Pod]bool{
		limited: true, a.newPod("claim", "npus", "", nil): true, a.newPod("template", "", "", []podEdit{fromTemplate}): true,
		a.newPod("gpus", "gpus", "", nil): false, a.newPod("opted-out", "npus", "", []podEdit{optOut}): false,
	} {
		if isPacked(pod) != want {
			a.t.Errorf("pod %s has the affinity %v, want packed: %t", pod.Name, pod.Spec.Affinity, want)
		}
	}
	copied := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "copy", Annotations: limited.Annotations}, Spec: limited.Spec}
	if !isPacked(copied) {
		a.t.Errorf("a copy of a packed pod has the spec %+v", copied.Spec)
	}
	if len(a.warnings) > 0 {
		a.t.Errorf("the API server warns: %q", a.warnings)
	}
}

// testTiers follows the creation of fourteen nodes of one product.
func (s *site) testTiers(t *testing.T) {
	var nodes corev1.NodeList
	must(t, s.List(t.Context(), &nodes))
	var tiers []string
	for _, node := range nodes.Items {
		tiers = append(tiers, node.Labels[packing.TierLabel])
	}
	if slices.Sort(tiers); strings.Join(tiers, "") != "00112233456789" {
		t.Errorf("the nodes have the tiers %q", tiers)
	}
}

func testCheapestBlock(a arena) {
	a.hold("middle", "middle", 0, 4)
	a.hold("batch", "", 4, 2)
	a.hold("low", "low", 6, 1)
	winner := a.wait("winner", "urgent", shaped(4))
	a.awaitVictims("batch", "low")
	a.awaitCondition(winner, preempt.Evicting, "the NPUs of 2 pods")
	a.site.awaitEvent(a.t, "batch", "NPUPreempted", "higher priority 100")
	a.site.awaitEvent(a.t, "winner", "NPUPreempting", "Node cheapest is reserved")
	node := a.awaitNode(func(node *corev1.Node) bool { return len(node.Spec.Taints) == 1 })
	if last := winner.Spec.Tolerations[len(winner.Spec.Tolerations)-1]; last.Key != rbln.ReservedTaint || last.Value != node.Spec.Taints[0].Value {
		a.t.Errorf("the winner has the toleration %+v, and the node the taints %v", last, node.Spec.Taints)
	}
	a.end("batch")
	a.end("low")
	small := a.wait("small", "", shaped(1))
	if err := a.allocate(a.claim("small"), 4, 1, small); err == nil || !strings.Contains(err.Error(), "are reserved for a pod") {
		a.t.Errorf("giving a freed chip to another pod gave %v", err)
	}
	a.awaitNode(func(node *corev1.Node) bool { return node.Labels[preempt.RetryLabel] != "" })
	must(a.t, a.allocate(a.claim("winner"), 4, 4, winner))
	a.bind(winner)
	a.awaitOpen()
	a.awaitCondition(winner, preempt.Succeeded, "node cheapest")
	a.awaitVictims()
}

func testSharedClaimAndSelector(a arena) {
	a.hold("cheap", "low", 0, 2)
	a.hold("mixed", "", 2, 2)
	a.hold("one+two", "", 4, 4)
	// The pod "vip" shares the claim on the chips 2 and 3, so those cannot be freed.
	vip := a.newPod("vip", "mixed", "urgent", nil)
	vip.Spec.NodeName = a.name
	a.create(vip)
	mixed := a.claim("mixed")
	mixed.Status.ReservedFor = append(mixed.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: "vip", UID: vip.UID})
	must(a.t, a.Status().Update(a.t.Context(), mixed))
	devices := countClaim("", rbln.DRADriver, 1).Spec.Devices
	devices.Requests[0].Exactly.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{
		Expression: `device.attributes["npu.rebellions.ai"].uuid in ["uuid-npu-2", "uuid-npu-7"]`,
	}}}
	winner := a.wait("winner", "urgent", devices)
	a.awaitVictims("one", "two")
	must(a.t, a.Delete(a.t.Context(), winner))
	a.awaitOpen()
}

func testBudget(a arena) {
	a.hold("one", "", 0, 4, labelled("app", "serve"))
	a.hold("two", "", 4, 4, labelled("app", "serve"))
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: named("serve"), Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "serve"}},
	}}
	a.create(budget)
	allow := func(pods int32) {
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, DisruptionsAllowed: pods}
		must(a.t, a.Status().Update(a.t.Context(), budget))
	}
	allow(1)
	winner := a.wait("winner", "urgent", shaped(8))
	a.awaitCondition(winner, preempt.Blocked, "on node budget a disruption budget protects")
	a.awaitVictims()
	a.awaitOpen()
	allow(2)
	a.awaitVictims("one", "two")
}

func testSparedPods(a arena) {
	a.hold("queued", "low", 0, 2, labelled("kueue.x-k8s.io/podset", "main"))
	a.hold("machine", "low", 2, 2, labelled("kubevirt.io", "virt-launcher"))
	a.hold("equal", "urgent", 4, 2)
	a.hold("middle", "middle", 6, 2)
	// The planner takes these in order, so the first two have had their turn when the last gets its victim.
	waiting := []*corev1.Pod{
		a.wait("a-never", "patient", shaped(2)), a.wait("b-queued", "urgent", shaped(2), labelled("kueue.x-k8s.io/podset", "main")),
	}
	winner := a.wait("c-winner", "urgent", shaped(2))
	a.awaitCondition(winner, preempt.Evicting, "1 pod")
	a.awaitVictims("middle")
	late := a.wait("d-late", "urgent", shaped(2))
	a.awaitCondition(late, preempt.Blocked, "are Kueue's, are virtual machines")
	must(a.t, a.Delete(a.t.Context(), late))
	for _, pod := range waiting {
		a.site.await(a.t, pod, func() bool { return preempt.ConditionOf(pod).Reason == "" })
	}
}

func testPodThatCannotRun(a arena) {
	a.hold("batch", "", 0, 8)
	greedy := a.wait("greedy", "urgent", shaped(2), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = amount(corev1.ResourceCPU, 9)
	})
	class := &resourcev1.DeviceClass{ObjectMeta: named("nic.example.com")}
	class.Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "nic.example.com"`}}}
	must(a.t, a.site.Create(a.t.Context(), class))
	devices := countClaim("", rbln.DRADriver, 1).Spec.Devices
	devices.Requests = append(devices.Requests, resourcev1.DeviceRequest{Name: "nic", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class.Name}})
	networked := a.wait("networked", "urgent", devices)
	a.awaitCondition(greedy, preempt.Blocked, "would still lack cpu")
	a.awaitCondition(networked, preempt.Blocked, "for want of another device")
	a.awaitVictims()
	a.awaitOpen()
}

func testWinnersThatAreAlike(a arena) {
	a.hold("one", "", 0, 2)
	a.hold("two", "", 2, 2)
	a.hold("last", "middle", 4, 4)
	a.awaitCondition(a.wait("first", "urgent", shaped(2)), preempt.Evicting, "1 pod")
	a.awaitCondition(a.wait("second", "urgent", shaped(2)), preempt.Evicting, "1 pod")
	a.awaitCondition(a.wait("larger", "urgent", shaped(4)), preempt.Blocked, "a preemption for another pod is under way")
	a.awaitVictims("one", "two")
	must(a.t, a.Delete(a.t.Context(), &corev1.Pod{ObjectMeta: named("larger")}))
}

// testWinnersThatSwapChips has the scheduler give the first winner the chips that were freed for the second.
func testWinnersThatSwapChips(a arena) {
	a.hold("slow", "low", 0, 4)
	a.hold("quick", "", 4, 4)
	first := a.wait("first", "urgent", shaped(4))
	a.awaitVictims("slow")
	second := a.wait("second", "urgent", shaped(4))
	a.awaitVictims("quick", "slow")
	a.end("quick")
	must(a.t, a.allocate(a.claim("first"), 4, 4, first))
	a.bind(first)
	a.awaitNode(func(node *corev1.Node) bool {
		winners := preempt.ReservationOf(node).Winners
		return len(winners) == 1 && winners[0].UID == second.UID && len(winners[0].Leaving) == 1
	})
}

func testHigherPriorityGoesFirst(a arena) {
	a.hold("batch", "", 0, 8)
	lower := a.wait("lower", "middle", shaped(2))
	a.awaitVictims("batch")
	higher := a.wait("higher", "urgent", shaped(8))
	a.awaitCondition(higher, preempt.Reserved, "without an eviction")
	a.end("batch")
	if err := a.allocate(a.claim("lower"), 0, 2, lower); err == nil {
		a.t.Error("the winner of lower priority got its chips first")
	}
	must(a.t, a.Delete(a.t.Context(), higher))
	eventually(a.t, func() error { return a.allocate(a.claim("lower"), 0, 2, lower) })
	must(a.t, a.Delete(a.t.Context(), lower))
}

func testPodsOfOneClaim(a arena) {
	a.hold("one", "low", 0, 4)
	a.hold("two", "", 4, 4)
	a.awaitCondition(a.wait("first", "urgent", shaped(4)), preempt.Evicting, "1 pod")
	second := a.wait("second", "urgent", shaped(4), func(pod *corev1.Pod) { pod.Spec.ResourceClaims[0].ResourceClaimName = new("first") })
	a.awaitCondition(second, preempt.Blocked, "another pod that shares its claim")
	a.awaitVictims("one")
	must(a.t, a.Delete(a.t.Context(), second))
}

func testNominatedPod(a arena) {
	a.hold("batch", "", 0, 8)
	wantsCPUs := func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = amount(corev1.ResourceCPU, 5) }
	nominated := a.newPod("nominated", "", "urgent", []podEdit{wantsCPUs})
	nominated.Spec.ResourceClaims = nil
	a.create(nominated)
	nominated.Status.NominatedNodeName = a.name
	must(a.t, a.Status().Update(a.t.Context(), nominated))
	a.awaitCondition(a.wait("winner", "urgent", shaped(2), wantsCPUs), preempt.Blocked, "would still lack cpu")
	a.awaitVictims()
}

func testLeavingHolder(a arena) {
	a.hold("low", "low", 0, 4)
	a.hold("leaving", "middle", 4, 4)
	must(a.t, a.Delete(a.t.Context(), &corev1.Pod{ObjectMeta: named("leaving")}))
	a.awaitCondition(a.wait("winner", "urgent", shaped(4)), preempt.Reserved, "without an eviction")
	a.awaitVictims("leaving")
}

// testNoSecondRound frees chips that no scheduler then uses.
func testNoSecondRound(a arena) {
	a.hold("first", "", 0, 8)
	winner := a.wait("winner", "urgent", shaped(8))
	a.awaitVictims("first")
	a.end("first")
	a.awaitCondition(winner, preempt.GaveUp, "the scheduler has not placed it")
	a.awaitOpen()
	a.hold("second", "", 0, 8)
	// A later pod of the same priority is tried after the first, which must therefore have been passed over.
	a.awaitCondition(a.wait("witness", "urgent", shaped(8), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = amount(corev1.ResourceCPU, 9)
	}), preempt.Blocked, "cpu")
	a.awaitVictims()
	a.awaitOpen()
}

// testCrashes cuts the controller off before each of a preemption's writes, and lets the next controller go on.
func (s *site) testCrashes(t *testing.T) {
	_, stop := s.startWithWebhooks(t)
	a := s.addArena(t, "crash")
	a.hold("one", "", 0, 2)
	a.hold("two", "", 2, 2)
	a.hold("spared", "middle", 4, 4)
	const pods = "/api/v1/namespaces/crash/pods/"
	var winner *corev1.Pod
	crashBefore := func(call string, cause func()) {
		t.Helper()
		s.beforeNext(call, func() { s.cutOff.Store(true) })
		cause()
		eventually(t, func() error {
			if !s.cutOff.Load() {
				return fmt.Errorf("the controller has not sent %s", call)
			}
			return nil
		})
		stop()
		s.cutOff.Store(false)
	}
	restart := func() { _, stop = s.startWithWebhooks(t) }
	crashBefore("PATCH "+pods+"winner", func() { winner = a.wait("winner", "urgent", shaped(4)) })
	crashBefore("PATCH "+pods+"winner/status", restart)
	a.awaitVictims()
	// The keeper reads a victim just before it evicts it. The eviction's own path would also match a dry run.
	crashBefore("GET "+pods+"two", restart)
	a.awaitVictims("one")
	restart()
	a.awaitVictims("one", "two")
	crashBefore("PATCH /api/v1/nodes/crash", func() { must(t, a.Delete(context.Background(), winner)) })

	// A controller without the webhooks has no planner, and still ends what it finds.
	s.admission = nil
	s.startController(t)
	a.awaitOpen()
	a.awaitVictims("one", "two")
}
