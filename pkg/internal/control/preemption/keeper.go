package preemption

import (
	"context"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/internal/preempt"
)

const (
	// pollInterval paces a reserved node. The scheduler binds a winner by itself, so this only delays the node's reopening.
	pollInterval = time.Second
	// retryInterval is how often the scheduler is made to try a winner whose chips are free.
	retryInterval = 2 * time.Second
)

// keeper carries out the reservations on Nodes, and ends them. It has one worker, so that the check of a disruption
// budget and the evictions under it are one step.
type keeper struct {
	cluster
	// plans is false for a controller without a planner.
	plans   bool
	events  record.EventRecorder
	metrics *metrics
	// emptySince is lost at a restart, which only lets a winner wait a little longer.
	emptySince emptySince
}

// emptySince has, for each winner whose chips have no holder left, the time at which that was first seen.
type emptySince map[preempt.PodReference]time.Time

func (k *keeper) register(mgr manager.Manager) error {
	isReserved := predicate.NewPredicateFuncs(func(object client.Object) bool {
		node := object.(*corev1.Node)
		_, annotated := node.Annotations[preempt.ReservationAnnotation]
		_, labelled := node.Labels[preempt.RetryLabel]
		return annotated || labelled || slices.ContainsFunc(node.Spec.Taints, preempt.IsReservedTaint)
	})
	return builder.ControllerManagedBy(mgr).Named("preemption").For(&corev1.Node{}, builder.WithPredicates(isReserved)).Complete(k)
}

// Reconcile keeps polling after an error, because a back-off would keep the node closed for longer than need be.
func (k *keeper) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	winners, err := k.keep(ctx, request.Name)
	if err != nil {
		if !apierrors.IsConflict(err) && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot carry out a preemption yet")
		}
		return reconcile.Result{RequeueAfter: pollInterval}, nil
	}
	k.metrics.setWinners(request.Name, winners)
	if winners == 0 {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: pollInterval}, nil
}

// keep takes each winner of a node one step further, and returns how many are left.
func (k *keeper) keep(ctx context.Context, name string) (winners int, err error) {
	// A stale Node could show a reservation that has ended, and pods would then be evicted from an open node.
	node := &corev1.Node{}
	if err := k.live.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	driver, err := k.driverIfEnabled(ctx)
	if err != nil {
		return 0, err
	}
	reservation := preempt.ReservationOf(node)
	round := &round{keeper: k, node: node, reservation: reservation, driver: driver}
	var kept []preempt.Winner
	var ended []ending
	for _, winner := range reservation.Winners {
		if end := round.advance(ctx, winner); end != nil {
			ended = append(ended, *end)
		} else {
			kept = append(kept, winner)
		}
	}
	for _, end := range ended {
		if end.result == succeeded && len(kept) > 0 {
			if err := round.inherit(ctx, end.winner, kept); err != nil {
				return 0, err
			}
		}
		k.record(ctx, end)
	}
	retry := ""
	if round.wantsRetry {
		retry = strconv.FormatInt(time.Now().Truncate(retryInterval).Unix(), 10)
	}
	reservation.Winners = kept
	if err := k.writeReservation(ctx, node, reservation, retry); err != nil {
		return len(kept), err
	}
	for _, end := range ended {
		k.announce(ctx, end)
	}
	return len(kept), nil
}

// ending says how a winner's reservation has ended.
type ending struct {
	winner preempt.Winner
	// pod is nil if the winner has gone.
	pod    *corev1.Pod
	result result
	// reason and message are for the pod's condition. Without a reason, the condition stays as it is.
	reason, message string
}

// record writes the winner's condition while the node still has the reservation. A crash in between would otherwise leave a
// pod marked as Evicting for good. A failure is only logged, so that it never keeps a node closed.
func (k *keeper) record(ctx context.Context, end ending) {
	if end.reason == "" {
		return
	}
	condition := newCondition(end.reason, end.message)
	err := k.setCondition(ctx, end.pod, condition)
	if apierrors.IsConflict(err) {
		// The kubelet writes the status of a pod that has just been bound.
		if pod, _ := k.findPod(ctx, end.winner.PodReference); pod != nil {
			err = k.setCondition(ctx, pod, condition)
		}
	}
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "Cannot tell a pod how its preemption has ended", "pod", klog.KObj(end.pod))
	}
}

// announce runs once the node has been written, and so once for each ending.
func (k *keeper) announce(ctx context.Context, end ending) {
	delete(k.emptySince, end.winner.PodReference)
	k.metrics.preemptions.WithLabelValues(string(end.result)).Inc()
	log.FromContext(ctx).Info("Ended a reservation",
		"pod", klog.KRef(end.winner.Namespace, end.winner.Name), "result", end.result, "message", end.message)
	switch {
	case end.result == succeeded:
		k.events.Event(end.pod, corev1.EventTypeNormal, "NPUPreemptionSucceeded", end.message)
	case end.reason != "":
		k.events.Event(end.pod, corev1.EventTypeWarning, "NPUPreemptionFailed", end.message)
	}
}
