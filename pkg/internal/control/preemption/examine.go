package preemption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/preempt"
)

// choicesPerNode bounds the sets of victims that are tried on one node.
const choicesPerNode = 8

// examiner checks nodes for one waiting pod against the API server. It keeps what it has read for the next node.
type examiner struct {
	cluster
	fleet *fleet
	pod   *corev1.Pod

	budgets    budgets
	neighbours *neighbours
	volumes    *volumes
	taintRules *[]resourcev1.DeviceTaintRule
}

// liveNode is a node as the API server has it now. Only its claims come from the cache, and the keeper checks those again.
type liveNode struct {
	*corev1.Node
	reservation preempt.Reservation
	// pods are bound here and have not ended.
	pods []*corev1.Pod
	// slices has every driver's devices that the node can reach, and chips the NPUs among them.
	slices []*resourcev1.ResourceSlice
	chips  []resourcev1.Device
	// holders describes the chips, and holderPods has the pods of that description.
	holders    preempt.Node
	holderPods []*corev1.Pod
}

// examine returns the cheapest plan on one node, or the obstacle that the cheapest choice there has met.
func (e *examiner) examine(ctx context.Context, demand *demand, name string) (*plan, error) {
	node, err := e.readNode(ctx, demand, name)
	if err != nil {
		return nil, err
	}
	priority := schedulinghelper.PodPriority(e.pod)
	var firstObstacle error
	for range choicesPerNode {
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
	isReservedForOthers := len(node.reservation.Winners) > 0 && node.reservation.Demand != candidate.demand.key
	if isReservedForOthers && len(candidate.victims) > 0 {
		return obstacle("a preemption for another pod is under way")
	}
	gone := map[types.UID]bool{}
	for _, pod := range slices.Concat(candidate.victims, candidate.leaving) {
		gone[pod.UID] = true
	}
	staying, err := e.podsAfter(ctx, node, gone)
	if err != nil {
		return err
	}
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

// podsAfter returns the pods that the node will have once these have gone, and its present reservation has been met.
func (e *examiner) podsAfter(ctx context.Context, node *liveNode, gone map[types.UID]bool) ([]*corev1.Pod, error) {
	var arriving []*corev1.Pod
	for _, winner := range node.reservation.Winners {
		for _, uid := range slices.Concat(winner.Victims, winner.Leaving) {
			gone[uid] = true
		}
		pod, err := e.findPod(ctx, winner.PodReference)
		if err != nil {
			return nil, err
		}
		if pod != nil && pod.Spec.NodeName == "" && pod.UID != e.pod.UID {
			arriving = append(arriving, pod)
		}
	}
	return append(slices.DeleteFunc(slices.Clone(node.pods), func(pod *corev1.Pod) bool { return gone[pod.UID] }), arriving...), nil
}

// checkEvictions tries each eviction as a dry run, since a webhook may refuse it.
func (e *examiner) checkEvictions(ctx context.Context, victims []*corev1.Pod) error {
	if len(victims) == 0 {
		return nil
	}
	evictor, err := kube.DiscoverEvictor(e.clientset)
	if err != nil {
		return err
	}
	for _, victim := range victims {
		if err := evictor.DryRun(ctx, victim); err != nil && ctx.Err() == nil {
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

// findPod returns nil for a pod that has ended or gone.
func (c cluster) findPod(ctx context.Context, reference preempt.PodReference) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	err := c.live.Get(ctx, client.ObjectKey{Namespace: reference.Namespace, Name: reference.Name}, pod)
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read pod %s/%s: %w", reference.Namespace, reference.Name, err)
	}
	if pod.UID != reference.UID || podinfo.Finished(pod) {
		return nil, nil
	}
	return pod, nil
}

// podsOn returns the pods that are bound to a node and have not ended.
func (c cluster) podsOn(ctx context.Context, node string) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	if err := c.live.List(ctx, &list, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	for i := range list.Items {
		if !podinfo.Finished(&list.Items[i]) {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods, nil
}

func (e *examiner) readNode(ctx context.Context, demand *demand, name string) (*liveNode, error) {
	node := &liveNode{Node: &corev1.Node{}}
	if err := e.live.Get(ctx, client.ObjectKey{Name: name}, node.Node); err != nil {
		return nil, err
	}
	node.reservation = preempt.ReservationOf(node.Node)
	if err := checkNodeAccepts(node.Node, e.pod, nodeaffinity.GetRequiredNodeAffinity(e.pod), demand.allocated); err != nil {
		return nil, err
	}
	if err := e.checkVolumes(ctx, node.Node); err != nil {
		return nil, err
	}
	if err := e.readDevices(ctx, node, demand); err != nil {
		return nil, err
	}
	if err := e.readHolders(ctx, node); err != nil {
		return nil, err
	}
	var err error
	node.holders.Needs, err = demand.needs(ctx, e.fleet.driver, node.chips, fromSlice)
	return node, err
}

func (e *examiner) readHolders(ctx context.Context, node *liveNode) (err error) {
	node.pods, err = e.podsOn(ctx, node.Name)
	if err != nil {
		return err
	}
	byUID := map[types.UID]*corev1.Pod{}
	for _, pod := range node.pods {
		byUID[pod.UID] = pod
	}
	claims := e.fleet.byName[node.Name].claims
	for _, claim := range claims {
		for _, consumer := range claim.Status.ReservedFor {
			if byUID[consumer.UID] != nil || isNotPod(consumer) {
				continue
			}
			// The pod has either gone, or has its claim and is yet to be bound.
			byUID[consumer.UID], err = e.findPod(ctx, preempt.PodReference{Namespace: claim.Namespace, Name: consumer.Name, UID: consumer.UID})
			if err != nil {
				return err
			}
		}
	}
	var names []string
	for _, chip := range node.chips {
		names = append(names, chip.Name)
	}
	findPod := func(uid types.UID) *corev1.Pod { return byUID[uid] }
	node.holders, node.holderPods = describeHolders(e.fleet.driver, names, claims, findPod, time.Now())
	for i, name := range names {
		if node.reservation.HasChip(name) {
			node.holders.Chips[i].Unusable = true
		}
	}
	for i, pod := range node.holderPods {
		if described := &node.holders.Pods[i]; described.Priority < schedulinghelper.PodPriority(e.pod) {
			described.Budget, err = e.budgets.of(ctx, e.live, pod)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
