package control_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/lab/tools"
)

// TestUpgrades follows one fleet through its versions: each step builds on those before it.
func TestUpgrades(t *testing.T) {
	t.Parallel()
	f := newFleet(t, newSite(t, tools.DefaultKubernetes, "DRAExtendedResource=true"))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", f.testFirstDriver},
		{"killed in every state", f.testEveryState},
		{"same driver", f.testSameDriver},
		{"pods that cannot be evicted", f.testBlockers},
		{"reboot with a terminating holder", f.testRebootMidway},
		{"autoUpgrade off", f.testByHand},
		{"parallel limit", f.testParallelLimit},
		{"bad versions", f.testBadVersions},
		{"owner changed and lost", f.testOwners},
		{"unrelated pods", f.testUnrelatedPods},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (f *fleet) setPolicy(t *testing.T, policy string) {
	f.setSpec(t, `{"driver":{"upgradePolicy":`+policy+`}}`)
}

func (f *fleet) setVersion(t *testing.T, version string) {
	f.patch(t, &v1alpha1.RBLNDriver{ObjectMeta: named("main")}, `{"spec":{"version":"`+version+`"}}`)
}

var oneNPU = corev1.ResourceRequirements{Limits: corev1.ResourceList{"rebellions.ai/npu": resource.MustParse("1")}}

func (f *fleet) expectEvents(t *testing.T, kind string, reasons ...string) {
	t.Helper()
	eventually(t, func() error {
		var events eventsv1.EventList
		must(t, f.List(t.Context(), &events))
		for _, reason := range reasons {
			if !slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool { return e.Reason == reason && e.Regarding.Kind == kind }) {
				return fmt.Errorf("no Event %s", reason)
			}
		}
		return nil
	})
}

func (f *fleet) testFirstDriver(t *testing.T) {
	must(t, f.Create(t.Context(), &corev1.Namespace{ObjectMeta: named(jobsNamespace)}))
	must(t, f.Create(t.Context(), &v1alpha1.RBLNDriver{ObjectMeta: named("main"), Spec: v1alpha1.RBLNDriverSpec{Version: "1"}}))
	f.setPolicy(t, `{"autoUpgrade":true}`)
	f.join(t, "n1")
	f.awaitOpen(t, "1", "upgrade-done")
	if states, _ := f.takeStates(); !slices.Equal(states, []string{"upgrade-done"}) {
		t.Errorf("a first driver went through %v", states)
	}
}

func (f *fleet) testEveryState(t *testing.T) {
	f.job(t, "plugin", withShm)
	f.job(t, "init", withoutLimits, func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "job", Resources: oneNPU}}
	})
	f.job(t, "named", withoutLimits, func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: f.allocatedClaim(t, "named")}}
	})
	f.job(t, "template", withoutLimits, func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npu", ResourceClaimTemplateName: new("one")}}
		pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "npu", ResourceClaimName: f.allocatedClaim(t, "made")}}
	})
	f.job(t, "extended", func(pod *corev1.Pod) {
		pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: *f.allocatedClaim(t, "extended"),
			RequestMappings:   []corev1.ContainerExtendedResourceRequest{{ContainerName: "main", ResourceName: "rebellions.ai/npu", RequestName: "npu"}},
		}
	})
	training, spared := f.job(t, "training", withoutNPU), f.job(t, "spared", withoutNPU)
	f.job(t, "web", withoutNPU)
	f.job(t, "controller", withoutNPU, func(pod *corev1.Pod) {
		pod.Namespace, pod.Labels[rbln.ComponentLabel] = namespace, "rbln-controller"
	})
	// The drain takes no holder, so each must be found as one.
	f.setPolicy(t, `{"waitForCompletion":{"podSelector":"app=training"},"podDeletion":{"deleteEmptyDirData":true},
		"drain":{"enable":true,"podSelector":"app in (web,controller)"},"reboot":{"enable":true}}`)
	f.awaitQuiet(t)

	f.fragile.Store(true)
	f.setVersion(t, "2")
	f.awaitState(t, "n1", "wait-for-jobs-required", "jobs/training")
	f.expectJobs(t, "extended", "init", "named", "plugin", "spared", "template", "training", "web")
	if !hasUpgradeTaint(f.node(t, "n1")) {
		t.Error("the node is not closed")
	}
	f.run(t, f.kubectl, "cordon", "n1")
	f.kill(t, training)
	f.awaitOpen(t, "2", "upgrade-done")
	f.fragile.Store(false)
	f.restart()

	states, _ := f.takeStates()
	if diff := cmp.Diff([]string{
		"cordon-required", "wait-for-jobs-required", "pod-deletion-required", "drain-required", "pod-restart-required", "reboot-required",
		"reboot-validation-required", "reboot-post-required", "validation-required", "uncordon-required", "upgrade-done",
	}, states); diff != "" {
		t.Errorf("states (-want +got):\n%s", diff)
	}
	f.expectJobs(t, "spared")
	if !f.node(t, "n1").Spec.Unschedulable {
		t.Error("the administrator's cordon was lifted")
	}
	if boots := f.machines["n1"].boots; boots != 1 || f.component(t, "n1", "rbln-controller") == nil {
		t.Errorf("%d reboots, and left in the operator's namespace: %v", boots, f.podsOn(t, namespace, "n1"))
	}
	f.until(t, func() error {
		if pod := f.component(t, "n1", "rbln-reboot"); pod != nil {
			return fmt.Errorf("%s is still there", pod.Name)
		}
		if smd := f.component(t, "n1", rbln.SMD); smd == nil || smd.Annotations[driverpool.VersionAnnotation] != "2" {
			return fmt.Errorf("RSMD: %v", smd)
		}
		return nil
	})
	f.kill(t, spared)
	f.setPolicy(t, `{"waitForCompletion":null,"podDeletion":null,"drain":null,"reboot":null}`)
}

func (f *fleet) testSameDriver(t *testing.T) {
	job := f.job(t, "serving")
	f.patch(t, &v1alpha1.RBLNDriver{ObjectMeta: named("main")}, `{"spec":{"tolerations":[{"key":"new","operator":"Exists"}]}}`)
	f.awaitQuiet(t)
	f.kill(t, f.component(t, "n1", rbln.Driver))
	f.awaitOpen(t, "2", "upgrade-done")
	f.awaitQuiet(t)
	f.expectJobs(t, "serving")
	if states, _ := f.takeStates(); len(states) > 0 {
		t.Errorf("a new template and a deleted pod led to %v", states)
	}

	pod := f.component(t, "n1", rbln.Driver)
	f.run(t, f.kubectl, "annotate", "node", "n1", upgradePrefix+"-requested=true")
	f.awaitState(t, "n1", "pod-restart-required")
	f.awaitOpen(t, "2", "upgrade-done")
	f.awaitGone(t, pod)
	f.awaitGone(t, job)
	f.expectEvents(t, "Node", "DriverUpgradeStarted", "DriverUpgradeCompleted")
}

func (f *fleet) testBlockers(t *testing.T) {
	f.takeStates()
	daemon := f.job(t, "monitor", func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "DaemonSet" })
	f.job(t, "inference", withShm)
	f.job(t, "guarded")
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: jobsNamespace, Name: "keep-one"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}}},
	}
	must(t, f.Create(t.Context(), budget))
	budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
	must(t, f.Status().Update(t.Context(), budget))
	old := f.component(t, "n1", rbln.Driver)

	f.setVersion(t, "3")
	f.awaitState(t, "n1", "upgrade-skipped", "jobs/monitor belongs to DaemonSet", "jobs/inference has an emptyDir")
	f.kill(t, daemon)
	f.setPolicy(t, `{"podDeletion":{"deleteEmptyDirData":true}}`)
	f.awaitQuiet(t)
	f.awaitState(t, "n1", "upgrade-skipped", "jobs/guarded", "keep-one")
	f.awaitOpen(t, "2", "upgrade-skipped")
	token := f.tokenOf(t, "upgrades")
	f.run(t, f.kubectl, "create", "clusterrolebinding", "upgrades", "--clusterrole=rbln-metrics-reader", "--serviceaccount="+namespace+":upgrades")
	f.awaitSeries(t, token, `node_upgrade_skipped{hostname="n1"} 1`, "!node_upgrade_failed{")
	f.expectJobs(t, "guarded", "inference")
	f.expectEvents(t, "Node", "DriverUpgradeSkipped")
	f.expectEvents(t, "Pod", "BlocksDriverUpgrade")
	if states, _ := f.takeStates(); slices.Contains(states, "cordon-required") || f.component(t, "n1", rbln.Driver).UID != old.UID {
		t.Errorf("the node was closed, or its driver pod has gone; it went through %v", states)
	}

	policy := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
	f.await(t, policy, func() bool {
		incomplete := meta.FindStatusCondition(policy.Status.Conditions, v1beta1.PolicyUpgradeIncomplete)
		return incomplete != nil && strings.Contains(incomplete.Message, "keep-one") && policy.Status.DriverUpgrade.Skipped == 1
	})

	budget.Status.DisruptionsAllowed = 1
	must(t, f.Status().Update(t.Context(), budget))
	f.awaitOpen(t, "3", "upgrade-done")
	f.expectJobs(t)
	f.expectEvents(t, "Pod", "EvictedForDriverUpgrade")

	must(t, f.Delete(t.Context(), budget))
	f.setVersion(t, "2")
	f.awaitOpen(t, "2", "upgrade-done")
	f.setPolicy(t, `{"podDeletion":null}`)
}

func (f *fleet) testRebootMidway(t *testing.T) {
	f.job(t, "guarded")
	f.stuck = true
	f.setVersion(t, "3")
	f.awaitState(t, "n1", "pod-deletion-required", "to leave: jobs/guarded")
	f.crashing = "2" // so that no module comes back
	f.reboot(t, "n1")
	f.restart()
	f.awaitState(t, "n1", "pod-deletion-required", "jobs/guarded")
	f.stuck = false
	f.awaitOpen(t, "3", "upgrade-done")
	f.crashing = ""
}

func (f *fleet) testByHand(t *testing.T) {
	job := f.job(t, "serving", withShm)
	f.setPolicy(t, `{"waitForCompletion":{"podSelector":"app=serving"}}`)
	f.awaitQuiet(t)
	f.setVersion(t, "4")
	f.awaitState(t, "n1", "wait-for-jobs-required", "jobs/serving")
	f.setPolicy(t, `{"autoUpgrade":false}`)
	f.awaitOpen(t, "3", "")
	f.awaitState(t, "n1", "", "delete driver pod")

	f.kill(t, f.component(t, "n1", rbln.Driver))
	f.awaitState(t, "n1", "", "held by serving")
	f.expectJobs(t, "serving")
	if hasUpgradeTaint(f.node(t, "n1")) || f.machines["n1"].loaded.Version != "3" {
		t.Error("the node is tainted, or its holder has lost the driver")
	}
	f.kill(t, job)
	f.awaitOpen(t, "4", "")
}

func (f *fleet) testParallelLimit(t *testing.T) {
	for _, name := range []string{"n2", "n3", "n4", "n5"} {
		f.join(t, name)
	}
	f.setPolicy(t, `{"autoUpgrade":true,"maxParallelUpgrades":2}`)
	f.awaitOpen(t, "4", "upgrade-done")
	f.takeStates()
	f.lag.Store(true)
	defer f.lag.Store(false)
	f.setVersion(t, "5")
	f.awaitOpen(t, "5", "upgrade-done")
	if _, most := f.takeStates(); most != 2 {
		t.Errorf("%d nodes upgraded at once, want 2", most)
	}
}

// awaitStop waits until one node is in a state and all others wait for its slot, and returns that node.
func (f *fleet) awaitStop(t *testing.T, state string) (first string) {
	t.Helper()
	f.until(t, func() error {
		count := map[string]int{}
		for name := range f.machines {
			got := f.node(t, name).Labels[config.UpgradeStateLabel]
			if count[got]++; got == state {
				first = name
			}
		}
		if count[state] != 1 || count["upgrade-required"] != len(f.machines)-1 {
			return fmt.Errorf("states: %v", count)
		}
		return nil
	})
	return first
}

func (f *fleet) testBadVersions(t *testing.T) {
	f.setPolicy(t, `{"maxParallelUpgrades":1}`)
	f.awaitQuiet(t)
	f.crashing, f.lossy = "6", "7"
	f.setVersion(t, "6")
	first := f.awaitStop(t, "upgrade-failed")
	f.restart()
	f.awaitQuiet(t)
	f.awaitState(t, first, "upgrade-failed", "CrashLoopBackOff")
	f.expectEvents(t, "Node", "DriverUpgradeFailed", "DriverUpgradePodStuck")
	f.setVersion(t, "5")
	f.awaitOpen(t, "5", "upgrade-done")

	f.setVersion(t, "7")
	first = f.awaitStop(t, "validation-required")
	f.awaitState(t, first, "validation-required", "7 NPUs are healthy, and 8 were before")
	f.run(t, f.kubectl, "annotate", "--overwrite", "node", first, upgradePrefix+"-validation-start-time=1")
	f.awaitStop(t, "upgrade-failed")
	f.setVersion(t, "5")
	f.awaitOpen(t, "5", "upgrade-done")
	if _, most := f.takeStates(); most != 1 {
		t.Errorf("%d nodes were under way at once, want 1", most)
	}
}

func (f *fleet) testOwners(t *testing.T) {
	other := &v1alpha1.RBLNDriver{ObjectMeta: named("other"), Spec: v1alpha1.RBLNDriverSpec{Version: "8", NodeSelector: map[string]string{"tier": "new"}}}
	must(t, f.Create(t.Context(), other))
	f.run(t, f.kubectl, "label", "nodes", "--all", "tier=new")
	f.awaitOpen(t, "8", "upgrade-done")
	if _, most := f.takeStates(); most != 1 {
		t.Errorf("%d nodes changed owner at once, want 1", most)
	}

	job := f.job(t, "serving", withShm)
	f.run(t, f.kubectl, "annotate", "node", "n1", upgradePrefix+"-requested=true")
	f.awaitState(t, "n1", "wait-for-jobs-required", "jobs/serving")
	f.run(t, f.kubectl, "label", "node", "n1", "rebellions.ai/npu.deploy.skip=true")
	node, report := &corev1.Node{ObjectMeta: named("n1")}, &v1alpha1.RBLNNode{ObjectMeta: named("n1")}
	f.await(t, node, func() bool { return !hasUpgradeTaint(node) && node.Labels[config.UpgradeStateLabel] == "" })
	// The upgrade's withdrawal gives way to the one that precedes taking the agent off the node.
	f.await(t, report, func() bool {
		return report.Spec.WithdrawalCode == v1alpha1.WithdrawalOutOfScope && report.Spec.PermittedDriver == ""
	})
	f.expectJobs(t, "serving")
	f.run(t, f.kubectl, "label", "node", "n1", "rebellions.ai/npu.deploy.skip-")
	f.awaitOpen(t, "8", "upgrade-done")
	f.kill(t, job)
}

// testUnrelatedPods shows that no request of any step could have returned another node's workloads,
// so the cost is the same however many there are.
func (f *fleet) testUnrelatedPods(t *testing.T) {
	for i := range 10 {
		must(t, f.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("unrelated-", i)},
			Spec:       corev1.PodSpec{NodeName: "elsewhere", Containers: []corev1.Container{{Name: "main", Image: "web"}}},
		}))
	}
	f.job(t, "serving")
	f.setPolicy(t, `{"maxParallelUpgrades":0,"waitForCompletion":null}`)
	f.restart()
	f.patch(t, &v1alpha1.RBLNDriver{ObjectMeta: named("other")}, `{"spec":{"version":"9"}}`)
	f.awaitOpen(t, "9", "upgrade-done")
	f.expectJobs(t)

	f.awaitQuiet(t)
	f.takeWrites()
	f.run(t, f.kubectl, "annotate", "nodes", "--all", "touched=yes")
	f.awaitQuiet(t)
	if writes := f.takeWrites(); len(writes) > 0 {
		t.Errorf("at rest, the controller wrote %v", writes)
	}

	f.seenMu.Lock()
	defer f.seenMu.Unlock()
	perNode := 0
	for _, request := range f.podRequests {
		parsed, err := url.Parse(request)
		must(t, err)
		query := parsed.Query()
		if node, ok := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName="); ok && f.machines[node] != nil && !query.Has("watch") {
			perNode++
		} else if parsed.Path != "/api/v1/namespaces/"+namespace+"/pods" {
			t.Errorf("the controller asked for %s", request)
		}
	}
	if perNode == 0 {
		t.Error("no list of a node's pods was recorded")
	}
}
