package preemption

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/preempt"
)

const (
	// choicesPerNode bounds the sets of victims that are tried on one node.
	choicesPerNode = 8
	// choicesWithOtherDevices is that bound for a pod that also needs, say, a NIC. Every chip of a NUMA node that has no NIC
	// can cost one choice, so the bound is the number of chips in the largest server.
	choicesWithOtherDevices = 32
)

// examiner checks nodes for one waiting pod against the API server. It keeps what it has read for the next node.
type examiner struct {
	cluster
	fleet *fleet
	pod   *corev1.Pod

	budgets    budgets
	neighbours *neighbours
	volumes    *volumes
	nominated  *corev1.PodList
	taintRules *[]resourcev1.DeviceTaintRule
}

// examine returns the cheapest plan on one node, or the obstacle that the cheapest choice there has met.
func (e *examiner) examine(ctx context.Context, demand *demand, name string) (*plan, error) {
	node, err := e.readNode(ctx, demand, name)
	if err != nil {
		return nil, err
	}
	priority := schedulinghelper.PodPriority(e.pod)
	var firstObstacle error
	choices := choicesPerNode
	if demand.needsOtherDrivers(e.fleet) {
		choices = choicesWithOtherDevices
	}
	for range choices {
		choice, found := preempt.Choose(node.holders, priority)
		if !found {
			break
		}
		candidate := node.planOf(choice, demand)
		err := e.check(ctx, node, candidate)
		if _, isObstacle := errors.AsType[obstacle](err); !isObstacle {
			return candidate, err
		}
		if firstObstacle == nil {
			firstObstacle = err
		}
		// Other victims may free more of what the pod lacks, such as memory or a NIC.
		if refused, isRefusal := errors.AsType[refusedEviction](err); isRefusal {
			node.holders.Pods[slices.Index(node.holderPods, refused.victim)].Protected = true
		} else {
			node.holders.Chips[node.firstHeldChip(choice)].Unusable = true
		}
	}
	if firstObstacle != nil {
		return nil, firstObstacle
	}
	return nil, node.whyNoChoice(priority)
}

// firstHeldChip returns a chip of the choice that has a holder, or its first chip if all are free.
func (n *liveNode) firstHeldChip(choice preempt.Choice) int {
	held := slices.IndexFunc(choice.Chips, func(chip int) bool { return n.holders.Chips[chip].Claim != preempt.NoClaim })
	return choice.Chips[max(held, 0)]
}

// whyNoChoice finds the obstacle by lifting one rule after the other.
func (n *liveNode) whyNoChoice(priority int32) error {
	relaxed := n.holders
	relaxed.Pods = slices.Clone(relaxed.Pods)
	for i := range relaxed.Pods {
		relaxed.Pods[i].Budget = nil
	}
	if _, found := preempt.Choose(relaxed, priority); found {
		return obstacle("a disruption budget protects the pods of lower priority")
	}
	for i := range relaxed.Pods {
		relaxed.Pods[i].Protected = false
	}
	if _, found := preempt.Choose(relaxed, priority); found {
		return obstacle("the pods of lower priority are Kueue's, are virtual machines, or are stuck in their termination")
	}
	return obstacle("too few of the NPUs that it accepts are free or have pods of lower priority")
}

func (n *liveNode) planOf(choice preempt.Choice, demand *demand) *plan {
	p := &plan{node: n.Node, demand: demand, cost: choice.Cost}
	for _, chip := range choice.Chips {
		p.chips = append(p.chips, n.chips[chip].Name)
	}
	for _, victim := range choice.Victims {
		p.victims = append(p.victims, n.holderPods[victim])
	}
	for _, leaving := range choice.Leaving {
		p.leaving = append(p.leaving, n.holderPods[leaving])
	}
	return p
}

// refusedEviction is the obstacle of a victim whose eviction the API server would refuse.
type refusedEviction struct {
	obstacle
	victim *corev1.Pod
}

func (r refusedEviction) Unwrap() error { return r.obstacle }

// check returns an obstacle unless the pod would run on the node once the plan's pods have gone.
func (e *examiner) check(ctx context.Context, node *liveNode, candidate *plan) error {
	if len(candidate.victims) > 0 && !node.reservation.CanJoin(schedulinghelper.PodPriority(e.pod), candidate.demand.key) {
		return obstacle("a preemption for another pod is under way")
	}
	gone := map[types.UID]bool{}
	for _, pod := range slices.Concat(candidate.victims, candidate.leaving) {
		gone[pod.UID] = true
	}
	for _, winner := range node.reservation.Winners {
		for _, uid := range slices.Concat(winner.Victims, winner.Leaving) {
			gone[uid] = true
		}
	}
	arriving, err := e.podsAhead(ctx, node)
	if err != nil {
		return err
	}
	staying := slices.DeleteFunc(slices.Concat(node.pods, arriving), func(pod *corev1.Pod) bool { return gone[pod.UID] })
	if err := checkResources(node.Node, e.pod, staying, candidate.demand.limitsThroughDRA); err != nil {
		return err
	}
	if err := checkHostPorts(e.pod, staying); err != nil {
		return err
	}
	if err := e.checkNeighbours(ctx, node.Node, staying, gone); err != nil {
		return err
	}
	if err := e.checkAllocation(ctx, node, candidate); err != nil {
		return err
	}
	return e.checkEvictions(ctx, candidate.victims)
}

// podsAhead returns the pods that will get the node before the examined pod, as far as it does not outrank them: the
// reservation's winners, and the pods for which the scheduler itself has preempted there.
func (e *examiner) podsAhead(ctx context.Context, node *liveNode) (ahead []*corev1.Pod, err error) {
	priority := schedulinghelper.PodPriority(e.pod)
	for _, winner := range node.reservation.Ahead(priority) {
		pod, err := e.findPod(ctx, winner.PodReference)
		if err != nil {
			return nil, err
		}
		if pod != nil && pod.Spec.NodeName == "" && pod.UID != e.pod.UID {
			ahead = append(ahead, pod)
		}
	}
	if e.nominated == nil {
		var list corev1.PodList
		selector := fields.ParseSelectorOrDie("spec.nodeName=,status.nominatedNodeName!=")
		if err := e.live.List(ctx, &list, client.MatchingFieldsSelector{Selector: selector}); err != nil {
			return nil, fmt.Errorf("list the nominated pods: %w", err)
		}
		e.nominated = &list
	}
	for i := range e.nominated.Items {
		pod := &e.nominated.Items[i]
		if pod.Status.NominatedNodeName == node.Name && schedulinghelper.PodPriority(pod) >= priority && !node.reservation.IsFor(pod.UID) {
			ahead = append(ahead, pod)
		}
	}
	return ahead, nil
}

// checkEvictions tries each eviction as a dry run, since a webhook may refuse it.
func (e *examiner) checkEvictions(ctx context.Context, victims []*corev1.Pod) error {
	for _, victim := range victims {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: victim.Name}}
		err := e.live.SubResource("eviction").Create(ctx, victim, eviction, client.DryRunAll)
		if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			return refusedEviction{obstacle("the API server refuses to evict a pod of lower priority: " + refusalCause(err)), victim}
		}
	}
	return ctx.Err()
}

// refusalCause leaves out the server's message, which may name another tenant's objects.
func refusalCause(err error) string {
	if reason := apierrors.ReasonForError(err); reason != "" {
		return string(reason)
	}
	return "no reason was given"
}
