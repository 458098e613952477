package preemption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/prose"
)

// round is one look at a reserved node.
type round struct {
	*keeper
	node        *corev1.Node
	reservation preempt.Reservation
	// driver is empty while preemption is off.
	driver string
	// pods are those of the node. They are listed when first needed, and again after an eviction.
	pods *[]*corev1.Pod
	// wantsRetry says that a winner's chips are free, and the scheduler has not bound it.
	wantsRetry bool
}

// advance takes one winner a step further. It returns nil while the winner keeps its reservation.
func (r *round) advance(ctx context.Context, winner preempt.Winner) *ending {
	pod, err := r.findPod(ctx, winner.PodReference)
	if err == nil {
		switch {
		case pod == nil || pod.DeletionTimestamp != nil:
			return &ending{winner: winner, result: cancelled, message: "The pod has gone."}
		case pod.Spec.NodeName != "":
			return &ending{winner, pod, succeeded, preempt.Succeeded, "The pod has got its NPUs on node " + pod.Spec.NodeName + "."}
		case time.Now().Before(winner.Until.Time):
			err = r.serve(ctx, winner, pod)
		}
	}
	if cause, isObstacle := errors.AsType[obstacle](err); isObstacle {
		return r.giveUp(ctx, winner, pod, cause)
	}
	if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot carry out a preemption yet", "pod", klog.KRef(winner.Namespace, winner.Name))
	}
	if time.Now().After(winner.Until.Time) {
		return r.giveUp(ctx, winner, pod, "the pods that have its NPUs did not end in time")
	}
	return nil
}

// serve returns an obstacle if the winner is to lose its reservation.
func (r *round) serve(ctx context.Context, winner preempt.Winner, pod *corev1.Pod) error {
	if !r.plans || r.driver == "" {
		return obstacle("preemption has been turned off")
	}
	if !r.hasBegun(winner, pod) {
		if err := r.begin(ctx, winner, pod); err != nil || !r.hasBegun(winner, pod) {
			return err
		}
	}
	holders, err := r.find(ctx, slices.Concat(winner.Victims, winner.Leaving))
	if err != nil {
		return err
	}
	if len(holders) > 0 {
		delete(r.emptySince, winner.PodReference)
		return r.awaitHolders(ctx, winner, pod, holders)
	}
	if !r.reservation.Admits(winner.UID) {
		delete(r.emptySince, winner.PodReference)
		return nil // A winner of higher priority goes first.
	}
	if r.emptySince[winner.PodReference].IsZero() {
		r.emptySince[winner.PodReference] = time.Now()
	}
	waited := time.Since(r.emptySince[winner.PodReference])
	if waited > bindTime {
		return obstacle("the scheduler has not placed it on the freed NPUs; its condition PodScheduled says why")
	}
	// The scheduler may have tried the winner while it was allocating the same chips to a pod that our webhook then refused.
	r.wantsRetry = r.wantsRetry || waited >= pollInterval
	return nil
}

// awaitHolders evicts the winner's victims among the pods that still have its chips.
func (r *round) awaitHolders(ctx context.Context, winner preempt.Winner, pod *corev1.Pod, holders []*corev1.Pod) error {
	var victims []*corev1.Pod
	for _, holder := range slices.DeleteFunc(holders, isTerminating) {
		switch {
		case slices.Contains(winner.Victims, holder.UID):
			victims = append(victims, holder)
		case !r.reservation.Evicts(holder.UID):
			return obstacle("it was to share the victims of another pod, whose preemption has ended")
		}
	}
	return r.evict(ctx, winner, pod, victims)
}

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// progress returns the condition that a winner has once its preemption has begun. Its probe time names the reservation.
func (r *round) progress(winner preempt.Winner) corev1.PodCondition {
	reason, how := preempt.Reserved, "Its NPUs there come free without an eviction of its own."
	if len(winner.Victims) > 0 {
		reason, how = preempt.Evicting, "It takes the NPUs of "+prose.Count(len(winner.Victims), "pod")+" of lower priority there."
	}
	condition := newCondition(reason, "Node "+r.node.Name+" is reserved for it. "+how)
	condition.LastProbeTime = metav1.NewTime(winner.Since.Truncate(time.Second))
	return condition
}

// hasBegun reports whether the pod's condition is that of this reservation, and of no other.
func (r *round) hasBegun(winner preempt.Winner, pod *corev1.Pod) bool {
	wanted, present := r.progress(winner), preempt.ConditionOf(pod)
	return present.Reason == wanted.Reason && present.LastProbeTime.Equal(&wanted.LastProbeTime)
}

// begin checks the plan once more on the closed node, and then records it on the winner. That record comes before the
// first eviction, so that no crash or second reservation can lead to two rounds of evictions for one pod.
func (r *round) begin(ctx context.Context, winner preempt.Winner, pod *corev1.Pod) error {
	age := time.Since(winner.Since.Time)
	if cause := preempt.WhyNoPreemption(pod); cause != "" {
		return obstacle(cause)
	}
	if age > planLife {
		return obstacle("the plan was interrupted, and is made anew")
	}
	err := r.tolerate(ctx, pod, r.reservation.Taint)
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return obstacle(err.Error())
	}
	if err != nil || age < settleTime {
		return err
	}
	if err := checkNodeAccepts(r.node, pod, nodeaffinity.GetRequiredNodeAffinity(pod), nil); err != nil {
		return err
	}
	if err := r.checkHolders(ctx, winner); err != nil {
		return err
	}
	progress := r.progress(winner)
	if err := r.setCondition(ctx, pod, progress); err != nil {
		return err
	}
	r.events.Event(pod, corev1.EventTypeNormal, "NPUPreempting", progress.Message)
	return nil
}

// checkHolders returns an obstacle unless evicting the victims would free all the winner's chips.
func (r *round) checkHolders(ctx context.Context, winner preempt.Winner) error {
	holders, err := kube.FindHolders(ctx, r.live, r.node.Name, r.driver)
	if err != nil {
		return err
	}
	isReserved := func(chip string) bool { return slices.Contains(winner.Chips, chip) }
	var victims []*corev1.Pod
	for _, holder := range holders {
		hasReservedChip := slices.ContainsFunc(holder.Holds, func(hold kube.Hold) bool { return slices.ContainsFunc(hold.Devices, isReserved) })
		switch {
		case slices.Contains(winner.Victims, holder.Pod.UID):
			victims = append(victims, holder.Pod)
		case hasReservedChip && !slices.Contains(winner.Leaving, holder.Pod.UID):
			return obstacle("another pod has just got one of the NPUs")
		}
	}
	allowed, err := new(budgets).allowAll(ctx, r.live, victims)
	if err == nil && !allowed {
		return obstacle("a disruption budget protects the pods of lower priority")
	}
	return err
}

// evict asks for the victims' eviction, which honours their budgets and grace periods.
func (r *round) evict(ctx context.Context, winner preempt.Winner, pod *corev1.Pod, victims []*corev1.Pod) error {
	if len(victims) == 0 {
		return nil
	}
	priority := schedulinghelper.PodPriority(pod)
	if slices.ContainsFunc(victims, func(victim *corev1.Pod) bool { return schedulinghelper.PodPriority(victim) >= priority }) {
		return obstacle("the reservation names a pod that it does not outrank")
	}
	evictor, err := kube.DiscoverEvictor(r.clientset)
	if err != nil {
		return err
	}
	r.pods = nil
	for _, victim := range victims {
		err := evictor.Evict(ctx, victim)
		switch {
		case errors.Is(err, kube.ErrPodGone):
			continue
		case err != nil && time.Since(winner.Since.Time) > refusalTime:
			return obstacle("the API server refuses to evict a pod of lower priority: " + refusalCause(err))
		case err != nil:
			// The other victims stay, because their chips are of no use without this pod's.
			return fmt.Errorf("evict pod %s/%s: %w", victim.Namespace, victim.Name, err)
		}
		r.metrics.victims.Inc()
		log.FromContext(ctx).Info("Evicted a pod for one of higher priority", "victim", klog.KObj(victim), "pod", klog.KObj(pod))
		// Like the scheduler's own Event, this one does not tell another tenant the winner's name.
		r.events.Eventf(victim, corev1.EventTypeWarning, "NPUPreempted",
			"Evicted from node %s, because pod %s has the higher priority %d and needs its NPUs.", r.node.Name, pod.UID, priority)
	}
	return nil
}

// find returns those of the pods that are still on the node.
func (r *round) find(ctx context.Context, uids []types.UID) ([]*corev1.Pod, error) {
	if r.pods == nil {
		pods, err := r.podsOn(ctx, r.node.Name)
		if err != nil {
			return nil, err
		}
		r.pods = &pods
	}
	return slices.DeleteFunc(slices.Clone(*r.pods), func(pod *corev1.Pod) bool { return !slices.Contains(uids, pod.UID) }), nil
}

// inherit makes the winners that are left wait for the terminating holders of a winner that has been bound. That winner may
// have taken chips that were freed for one of the others, who then needs these holders' chips instead.
func (r *round) inherit(ctx context.Context, bound preempt.Winner, left []preempt.Winner) error {
	holders, err := r.find(ctx, slices.Concat(bound.Victims, bound.Leaving))
	for _, holder := range holders {
		for i := range left {
			heir := &left[i]
			if isTerminating(holder) && !slices.Contains(slices.Concat(heir.Victims, heir.Leaving), holder.UID) {
				heir.Leaving = append(heir.Leaving, holder.UID)
				if heir.Until.Before(&bound.Until) {
					heir.Until = bound.Until
				}
			}
		}
	}
	return err
}

// giveUp ends a reservation whose winner still waits. The winner may preempt again only if nobody was evicted for it.
// pod is nil if it could not be read.
func (r *round) giveUp(ctx context.Context, winner preempt.Winner, pod *corev1.Pod, cause obstacle) *ending {
	end := &ending{winner: winner, pod: pod, result: cancelled}
	end.message = fmt.Sprintf("Node %s is no longer reserved for it, because %s.", r.node.Name, cause)
	if pod == nil {
		return end
	}
	if !r.hasBegun(winner, pod) {
		if !preempt.HasEvicted(pod) { // Otherwise the condition is another reservation's.
			end.reason = preempt.Blocked
		}
		return end
	}
	victims, err := r.find(ctx, winner.Victims)
	if err == nil && len(slices.DeleteFunc(victims, isTerminating)) == len(winner.Victims) {
		end.reason = preempt.Blocked
		return end
	}
	end.result, end.reason = failed, preempt.GaveUp
	end.message += " No more pods are evicted for it."
	return end
}
