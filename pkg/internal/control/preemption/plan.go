package preemption

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
)

// plan is a way to make room for a pod on one node, which has been checked against the API server.
type plan struct {
	node   *corev1.Node
	demand *demand
	chips  []string
	// victims are to be evicted, and leaving are terminating already.
	victims, leaving []*corev1.Pod
	cost             preempt.Cost
}

// ifNeeded returns no plan if the node has room, and the scheduler can place the pod there by itself.
func (p *plan) ifNeeded(priority int32) (*plan, error) {
	reservation := preempt.ReservationOf(p.node)
	switch {
	case !reservation.CanJoin(priority, p.demand.key):
		return nil, obstaclef("node %s will have room for it once the preemption for another pod has ended there", p.node.Name)
	case len(reservation.Winners)+len(p.victims)+len(p.leaving) == 0:
		return nil, nil
	}
	return p, nil
}

func (p *planner) reserve(ctx context.Context, fleet *fleet, pod *corev1.Pod, chosen *plan) error {
	reservation := preempt.ReservationOf(chosen.node)
	if reservation.IsFor(pod.UID) {
		return nil // The cache had yet to show that.
	}
	if len(reservation.Winners) == 0 {
		taint := corev1.Taint{Key: rbln.ReservedTaint, Value: string(pod.UID), Effect: corev1.TaintEffectNoSchedule}
		reservation = preempt.Reservation{Taint: taint}
	}
	now := time.Now()
	reservation.Winners = append(reservation.Winners, preempt.Winner{
		PodReference: preempt.ReferenceTo(pod), Priority: schedulinghelper.PodPriority(pod),
		Demand: chosen.demand.key, Claims: chosen.demand.openUIDs(),
		Chips: chosen.chips, Victims: uidsOf(chosen.victims), Leaving: uidsOf(chosen.leaving),
		Since: metav1.NewMicroTime(now), Until: metav1.NewTime(deadline(now, slices.Concat(chosen.victims, chosen.leaving))),
	})
	if err := p.writeReservation(ctx, chosen.node, reservation, ""); err != nil {
		return err
	}
	fleet.byName[chosen.node.Name].reservation = reservation
	fleet.reservedClaims.Insert(chosen.demand.openUIDs()...)
	p.logger.Info("Reserved a node", "node", chosen.node.Name, "pod", klog.KObj(pod),
		"priority", schedulinghelper.PodPriority(pod), "devices", chosen.chips, "victims", klog.KObjSlice(chosen.victims))
	return nil
}

func uidsOf(pods []*corev1.Pod) (uids []types.UID) {
	for _, pod := range pods {
		uids = append(uids, pod.UID)
	}
	return uids
}
