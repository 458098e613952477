package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
)

// maxRecheckInterval is the longest time between two looks at the pods that block a node.
const maxRecheckInterval = time.Minute

// blocker is a pod that cannot be evicted now. why follows the pod's name in a sentence, and ends with the fix.
type blocker struct {
	pod *corev1.Pod
	why string
}

func describe(blockers []blocker) string {
	sentences := make([]string, len(blockers))
	for i, b := range blockers {
		sentences[i] = "pod " + nameOf(b.pod) + " " + b.why
	}
	return joinFew(sentences, "; ")
}

// mustLeave returns the pods that the upgrade of a node is sure to evict, over both of the states that evict. It leaves out
// a drain that only follows a timeout. No check could foresee that drain, so a node that was passed over for one of its
// pods would be closed again at once.
func (w workloads) mustLeave(r upgradePolicy) evictionPlan { return w.planEviction(r, w.needsDrain(r)) }

func (w workloads) needsDrain(r upgradePolicy) bool {
	holdersRefused := len(w.planEviction(r, false).refusals) > 0
	return r.drain && (r.reboot || holdersRefused)
}

// overBudget returns the pods that their budgets keep. A budget that lets its pods go one after another keeps them only
// if they have to leave together.
func (w workloads) overBudget(pods []*corev1.Pod, together bool) (kept []blocker) {
	evictions := map[*policyv1.PodDisruptionBudget]int{}
	for _, pod := range pods {
		for _, budget := range w.budgets[nameOf(pod)] {
			evictions[budget]++
		}
	}
	for _, pod := range pods {
		budgets := w.budgets[nameOf(pod)]
		if len(budgets) == 0 {
			continue
		}
		name, allowed, needed := budgets[0].Name, kube.DisruptionsAllowed(budgets[0]), evictions[budgets[0]]
		switch {
		case len(budgets) > 1:
			kept = append(kept, blocker{pod, fmt.Sprintf(
				"has the disruption budgets %s and %s, and Kubernetes evicts no pod that has two: remove one", name, budgets[1].Name)})
		case allowed == 0:
			kept = append(kept, blocker{pod, fmt.Sprintf(
				"is kept by the disruption budget %s, which allows no eviction now: relax it, or add a replica", name)})
		case together && allowed < needed:
			kept = append(kept, blocker{pod, fmt.Sprintf(
				"is kept by the disruption budget %s, which allows %s of the %d needed: relax it, or move the pod",
				name, prose.Count(allowed, "eviction"), needed)})
		}
	}
	return kept
}

// foreseeBlockers returns the pods for which an open node would be closed in vain.
//
// A first attempt is hopeful: it expects the pods of waitForCompletion to end, and a budget to recover after each eviction.
// After an attempt has been given up, the node must be sure to get free, or it would lose pods again and again.
func (w workloads) foreseeBlockers(r upgradePolicy, attempted bool) []blocker {
	if !attempted {
		isJob := func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(w.jobs, func(job *corev1.Pod) bool { return nameOf(job) == nameOf(pod) })
		}
		w.holders, w.drained = slices.DeleteFunc(slices.Clone(w.holders), isJob), slices.DeleteFunc(slices.Clone(w.drained), isJob)
	}
	leaving := w.mustLeave(r)
	return append(leaving.refusals, w.overBudget(leaving.pods, attempted)...)
}

// passOver leaves a node open on its old driver and without a slot. The controller does not watch the blocking pods or
// their budgets, so it looks again, less often as time passes.
func (n *nodeState) passOver(current progress, blockers []blocker, p *plan) progress {
	next := progress{state: stateSkipped, since: n.now.Unix(), message: describe(blockers), replace: current.replace}
	next.failedWith = current.failedWith
	if current.state.in(underWay...) {
		next.failedWith = n.wanted.id
	}
	if current.state == stateSkipped && current.since != 0 {
		next.since = current.since
	}
	p.blockers = blockers
	p.after = min(max(n.now.Sub(time.Unix(next.since, 0))/4, pollInterval), maxRecheckInterval)
	return next
}

// handleBlockers takes over from a state that evicts, for as long as some pod cannot leave. The other pods stay meanwhile,
// because evicting them would stop work without freeing the node. The state's time starts again when it is their turn, but
// only once, or a budget that comes and goes would keep the node closed for ever.
func (n *nodeState) handleBlockers(current progress, p *plan) (next progress, blocked bool) {
	if n.workloads.err != nil || !current.step().in(statePodDeletion, stateDrain) {
		return current, false
	}
	leaving := n.workloads.mustLeave(n.upgradePolicy)
	kept := n.workloads.overBudget(leaving.pods, true)
	switch {
	case len(leaving.refusals)+len(kept) == 0:
		if current.budgetWait == budgetWaitBegun && current.state != stateFailed {
			current.since, current.budgetWait = n.now.Unix(), budgetWaitOver
		}
		return current, false
	case len(leaving.refusals) > 0 || current.state == stateFailed:
		return n.passOver(current, append(leaving.refusals, kept...), p), true
	}
	current.budgetWait = cmp.Or(current.budgetWait, budgetWaitBegun)
	result := outcome{waiting: describe(kept), blockers: kept}
	for _, b := range kept {
		result.evict = append(result.evict, b.pod)
	}
	return n.wait(current, result, p), true
}
