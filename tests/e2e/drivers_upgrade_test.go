package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

const heldStates = "example.com/held-states"

// stateGate keeps a node in the upgrade states that its annotation lists. Most last milliseconds,
// which is too short to kill the controller in.
const stateGate = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: state-gate}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  variables:
    - {name: before, expression: "oldObject.metadata.?labels[?'` + upgradeState + `'].orValue('none')"}
    - {name: after, expression: "object.metadata.?labels[?'` + upgradeState + `'].orValue('none')"}
    - {name: held, expression: "oldObject.metadata.?annotations[?'` + heldStates + `'].orValue('').split(',')"}
  validations:
    - expression: variables.before == variables.after || !(variables.before in variables.held)
      message: the test holds the node in this state
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: state-gate}
spec: {policyName: state-gate, validationActions: [Deny]}
`

// killer kills the controller once in each of some states, while a node is held there.
type killer struct {
	*fleet
	t    *testing.T
	left []string
}

func (f *fleet) killIn(t *testing.T, states ...string) *killer {
	k := &killer{fleet: f, t: t, left: states}
	k.hold()
	return k
}

func (k *killer) hold() {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, heldStates, strings.Join(k.left, ","))
	for _, name := range managedNodes {
		harness.Check(k.t, k.API.Patch(k.t.Context(), k.node(k.t, name), client.RawPatch(types.MergePatchType, patch)))
	}
}

// until goes on killing until the condition holds.
func (k *killer) until(what string, condition func(context.Context) error) {
	k.t.Helper()
	harness.EventuallyAfter(k.t, time.Duration(len(k.left))*10*time.Second, what, func(ctx context.Context) error {
		for _, name := range managedNodes {
			if i := slices.Index(k.left, k.node(k.t, name).Labels[upgradeState]); i >= 0 {
				k.KillController(k.t)
				k.t.Logf("killed the controller with %s in %s", name, k.left[i])
				k.left = slices.Delete(k.left, i, i+1)
				k.hold()
			}
		}
		return condition(ctx)
	})
}

// finish is until, and no state may have been missed.
func (k *killer) finish(what string, condition func(context.Context) error) {
	k.t.Helper()
	k.until(what, condition)
	if len(k.left) > 0 {
		k.t.Fatalf("no node was ever in %v", k.left)
	}
}

func (f *fleet) allRun(version string) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, node := range managedNodes {
			if err := f.runs(ctx, node, version); err != nil {
				return err
			}
		}
		return nil
	}
}

// testSkippedNodeComesBack asks for the upgrade of a node whose holder a disruption budget keeps.
func testSkippedNodeComesBack(t *testing.T, f *fleet) {
	h := f.runHolders(t, func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "kept"} })
	relax := keepPod(t, f.Cluster, h.Namespace, "kept")
	history := f.record(t)
	f.kubectl(t, "annotate", "node", claimsNode, "rebellions.ai/npu-driver-upgrade-requested=true")
	awaitEvent(t, f.Cluster, h.Name, claimPod, "BlocksDriverUpgrade", "budget keep")
	expectMatch(t, f.Plugin(t, "upgrade"), claimsNode+` +upgrade-skipped .* pod `+h.Name+"/"+claimPod+" is kept by the disruption budget keep")
	if history.mostClosed() > 0 {
		t.Errorf("the node was closed in vain, and went through %v", history.statesOf(claimsNode))
	}
	h.expectServed(secondVersion)

	relax()
	awaitEvent(t, f.Cluster, h.Name, claimPod, "EvictedForDriverUpgrade", claimsNode)
	awaitEvent(t, f.Cluster, "", claimsNode, "DriverUpgradeCompleted", secondVersion)
	f.awaitVersion(t, secondVersion)
	expectMatch(t, f.Plugin(t, "upgrade"), "2 of 2 nodes done")
}

func testRollout(t *testing.T, f *fleet) {
	// Only the reboot will end this pod in time.
	h := f.runHolders(t, func(pod *corev1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 600}}}
	})
	h.Run(harness.Pod("bystander", limitsNode, harness.Container("main")))
	history := f.record(t)
	// The controller's own tests kill it in every state. In these two, real pods are on their way out or in.
	k := f.killIn(t, "pod-deletion-required", "pod-restart-required")
	f.Upgrade(t, driverValues(thirdVersion, automatic...)...)

	k.until("the claim's pod to be evicted", func(context.Context) error {
		if h.Pod(claimPod).DeletionTimestamp == nil {
			return fmt.Errorf("the node went through %v", history.statesOf(claimsNode))
		}
		return nil
	})
	f.awaitWaiting(t, claimsNode, h.Name+"/"+claimPod)
	expectWhyUpgrade(t, f.Cluster, "State pod-deletion-required", npuNode{claimsNode, v1alpha1.APIDRA})
	harness.Check(t, f.moduleIs(secondVersion, claimsNode))
	harness.Check(t, f.Node(claimsNode).Reboot(t.Context()))
	k.finish("both nodes to run "+thirdVersion, f.allRun(thirdVersion))
	f.awaitVersion(t, thirdVersion)

	if most := history.mostClosed(); most != 1 {
		t.Errorf("%d nodes were closed at once, want 1", most)
	}
	if pods := f.kubectl(t, "get", "pods", "--namespace="+h.Name, "--output=name"); pods != "pod/bystander\n" {
		t.Errorf("the pods left are %q, want only the one without NPUs", pods)
	}
	f.runHolders(t).expectServed(thirdVersion)
}

func testBadVersion(t *testing.T, f *fleet) {
	h := f.runHolders(t)
	history := f.record(t)
	f.Upgrade(t, driverValues(badVersion, automatic...)...)
	var failed, spared string
	// The kubelet's back-off sets the pace.
	harness.EventuallyAfter(t, time.Minute, "a node to fail", func(context.Context) error {
		for i, node := range managedNodes {
			if f.node(t, node).Labels[upgradeState] == "upgrade-failed" {
				failed, spared = node, managedNodes[1-i]
				return nil
			}
		}
		return fmt.Errorf("the nodes went through %v and %v", history.statesOf(claimsNode), history.statesOf(limitsNode))
	})
	f.awaitWaiting(t, failed, "upgrade-failed")
	f.KillController(t)
	f.AwaitControllerPasses(t, "upgrade", len(f.Nodes()))
	f.ThroughPasses(t, managedNodes, "the rollout to stay stopped", func(context.Context) error {
		if state := f.node(t, spared).Labels[upgradeState]; state != "upgrade-required" || !isClosed(f.node(t, failed)) {
			return fmt.Errorf("%s is in %q, or %s is open", spared, state, failed)
		}
		return nil
	})

	// An administrator who cordons the failed node is the only one to lift that.
	f.kubectl(t, "cordon", failed)
	f.Upgrade(t, driverValues(thirdVersion, automatic...)...)
	f.awaitVersion(t, thirdVersion)
	if most := history.mostClosed(); most != 1 {
		t.Errorf("%d nodes were closed at once, want 1", most)
	}
	if spared == claimsNode {
		h.expectPodServed(claimPod, h.claimed, thirdVersion)
	} else {
		h.expectPodServed(limitsPod, h.limited, thirdVersion)
	}
	if !f.node(t, failed).Spec.Unschedulable {
		t.Errorf("the administrator's cordon of %s was lifted", failed)
	}
	f.kubectl(t, "uncordon", failed)
	f.runHolders(t).expectServed(thirdVersion)
}

// testUpgradeWithReboot also drains, and starts with a node that is cordoned.
func testUpgradeWithReboot(t *testing.T, f *fleet) {
	h := f.runHolders(t)
	h.Run(harness.Pod("bystander", limitsNode, harness.Container("main")))
	f.kubectl(t, "cordon", limitsNode)
	stops := map[string]func() (int, error){}
	for _, node := range managedNodes {
		stop, err := f.Node(node).ServeReboots()
		harness.Check(t, err)
		stops[node] = stop
	}
	defer func() {
		for node, stop := range stops {
			if reboots, err := stop(); err != nil || reboots != 1 {
				t.Errorf("%s rebooted %d times, want once; error: %v", node, reboots, err)
			}
		}
	}()
	k := f.killIn(t, "reboot-required")
	f.Upgrade(t, driverValues(firstVersion, slices.Concat(automatic, []string{
		"driver.upgradePolicy.maxParallelUpgrades=2", "driver.upgradePolicy.reboot.enable=true",
		"driver.upgradePolicy.drain.enable=true", "driver.upgradePolicy.drain.force=true", "driver.upgradePolicy.drain.deleteEmptyDirData=true",
	})...)...)
	k.finish("both nodes to run "+firstVersion, f.allRun(firstVersion))
	f.awaitVersion(t, firstVersion)

	if pods := f.kubectl(t, "get", "pods", "--namespace="+h.Name, "--output=name"); pods != "" {
		t.Errorf("the drain left %q", pods)
	}
	if !f.node(t, limitsNode).Spec.Unschedulable || f.node(t, claimsNode).Spec.Unschedulable {
		t.Errorf("%s, and only it, should still be cordoned", limitsNode)
	}
	f.kubectl(t, "uncordon", limitsNode)
	f.runHolders(t).expectServed(firstVersion)
	harness.Eventually(t, "the reboot pods to go", func(ctx context.Context) error {
		pods, err := f.ComponentPods(ctx, "rbln-reboot", "")
		if len(pods) > 0 {
			return fmt.Errorf("%s is left", pods[0].Name)
		}
		return err
	})
}
