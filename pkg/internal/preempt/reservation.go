package preempt

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// ReservationAnnotation has a Node's Reservation as JSON. It comes and goes in one write with [rbln.ReservedTaint].
	ReservationAnnotation = rbln.Prefix + "npu.reservation"
	// RetryLabel changes on a reserved Node to make the scheduler try a winner again.
	RetryLabel = rbln.Prefix + "npu.retry"
)

// Reservation keeps a node for the pods that have preempted there. It is all the state that a preemption has, so any
// controller can finish or end it.
type Reservation struct {
	Winners []Winner `json:"winners"`
	// Taint is on the Node, and each winner gets a toleration for it.
	Taint corev1.Taint `json:"-"`
}

// PodReference names one pod, and no successor of the same name.
type PodReference struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// ReferenceTo returns the reference to a pod.
func ReferenceTo(pod *corev1.Pod) PodReference { return PodReference{pod.Namespace, pod.Name, pod.UID} }

// Winner is a pod for which chips are being freed.
type Winner struct {
	PodReference
	Priority int32 `json:"priority"`
	// Demand identifies what the winner asks for, and Claims are its claims that have no devices yet.
	Demand string      `json:"demand"`
	Claims []types.UID `json:"claims,omitempty"`
	// Chips has the names of the devices. Victims are to be evicted from them. Leaving were already terminating, or are
	// another winner's victims.
	Chips   []string    `json:"chips"`
	Victims []types.UID `json:"victims,omitempty"`
	Leaving []types.UID `json:"leaving,omitempty"`
	// Since is when the winner got the reservation, and Until when it loses it at the latest.
	Since metav1.MicroTime `json:"since"`
	Until metav1.Time      `json:"until"`
}

// IsReservedTaint reports whether a taint is that of a reservation.
func IsReservedTaint(taint corev1.Taint) bool { return taint.Key == rbln.ReservedTaint }

// ReservationOf returns a node's reservation, which has no winners if there is none. The annotation counts only
// together with the taint: an administrator ends a reservation by removing the taint, and a kubelet cannot add one.
func ReservationOf(node *corev1.Node) Reservation {
	var reservation Reservation
	i := slices.IndexFunc(node.Spec.Taints, IsReservedTaint)
	if i < 0 || json.Unmarshal([]byte(node.Annotations[ReservationAnnotation]), &reservation) != nil {
		return Reservation{}
	}
	reservation.Taint = node.Spec.Taints[i]
	return reservation
}

// IsFor reports whether a pod is one of the winners.
func (r Reservation) IsFor(pod types.UID) bool {
	return slices.ContainsFunc(r.Winners, func(winner Winner) bool { return winner.UID == pod })
}

// Admits reports whether the scheduler may give a pod the node's NPUs now. Winners of a lower priority wait their turn.
func (r Reservation) Admits(pod types.UID) bool {
	for _, winner := range r.Winners {
		if winner.UID == pod {
			return !slices.ContainsFunc(r.Winners, func(other Winner) bool { return other.Priority > winner.Priority })
		}
	}
	return len(r.Winners) == 0
}

// Ahead returns the winners whose room a pod of this priority must leave alone.
func (r Reservation) Ahead(priority int32) []Winner {
	return slices.DeleteFunc(slices.Clone(r.Winners), func(winner Winner) bool { return winner.Priority < priority })
}

// CanJoin reports whether a pod may become a winner too. The scheduler may give a winner any of the freed chips, so the pod
// must either go before the present winners or be like them.
func (r Reservation) CanJoin(priority int32, demand string) bool {
	isUnlike := func(winner Winner) bool { return winner.Priority != priority || winner.Demand != demand }
	return !slices.ContainsFunc(r.Ahead(priority), isUnlike)
}

// Evicts reports whether a pod is the victim of one of the winners.
func (r Reservation) Evicts(pod types.UID) bool {
	return slices.ContainsFunc(r.Winners, func(winner Winner) bool { return slices.Contains(winner.Victims, pod) })
}
