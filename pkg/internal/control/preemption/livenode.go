package preemption

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/preempt"
)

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
	priority := schedulinghelper.PodPriority(e.pod)
	node.holders = underReservation(node.holders, names, node.holderPods, node.reservation, priority)
	for i, pod := range node.holderPods {
		if described := &node.holders.Pods[i]; described.Priority < priority {
			described.Budget, err = e.budgets.of(ctx, e.live, pod)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
