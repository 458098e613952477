package preemption

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/prose"
)

// Every write in this file fails if its object has changed since it was read.

const maxMessage = 1024

// writeReservation gives a node the reservation, or takes all signs of one away if it has no winners.
// retry is the value of [preempt.RetryLabel], if that is to change.
func (c cluster) writeReservation(ctx context.Context, node *corev1.Node, reservation preempt.Reservation, retry string) error {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), preempt.IsReservedTaint)
	labels, annotations := map[string]string{}, map[string]string{preempt.ReservationAnnotation: ""}
	if len(reservation.Winners) == 0 || retry != "" {
		labels[preempt.RetryLabel] = retry
	}
	if len(reservation.Winners) > 0 {
		encoded, err := json.Marshal(reservation)
		if err != nil {
			return err
		}
		annotations[preempt.ReservationAnnotation] = string(encoded)
		taints = append(taints, reservation.Taint)
	}
	patch := kube.NewNodePatch(node, labels, annotations)
	if len(taints) != len(node.Spec.Taints) || !patch.Empty() {
		patch.Spec.Taints = &taints
	}
	if patch.Empty() {
		return nil
	}
	if err := patch.Send(ctx, c.live, node.Name); err != nil {
		return fmt.Errorf("write the reservation of node %s: %w", node.Name, err)
	}
	return nil
}

// tolerate lets a waiting pod onto a reserved node.
func (c cluster) tolerate(ctx context.Context, pod *corev1.Pod, taint corev1.Taint) error {
	if schedulinghelper.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true) {
		return nil
	}
	before := client.StrategicMergeFrom(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
		Key: taint.Key, Operator: corev1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect,
	})
	if err := c.live.Patch(ctx, pod, before); err != nil {
		return fmt.Errorf("add a toleration to the pod: %w", err)
	}
	return nil
}

func newCondition(reason, message string) corev1.PodCondition {
	condition := corev1.PodCondition{
		Type: preempt.Condition, Status: corev1.ConditionTrue, Reason: reason,
		Message: prose.Shorten(message, maxMessage), LastTransitionTime: metav1.Now(),
	}
	if reason == preempt.Blocked || reason == preempt.GaveUp {
		condition.Status = corev1.ConditionFalse
	}
	return condition
}

// setCondition tells on a pod how its preemption stands. It writes nothing if the pod says so already.
func (c cluster) setCondition(ctx context.Context, pod *corev1.Pod, wanted corev1.PodCondition) error {
	present := preempt.ConditionOf(pod)
	if present.Reason == wanted.Reason && present.Message == wanted.Message && present.LastProbeTime.Equal(&wanted.LastProbeTime) {
		return nil
	}
	before := client.StrategicMergeFrom(pod.DeepCopy(), client.MergeFromWithOptimisticLock{})
	others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == preempt.Condition })
	pod.Status.Conditions = append(others, wanted)
	if err := c.live.Status().Patch(ctx, pod, before); err != nil {
		return fmt.Errorf("write the pod's condition %s: %w", preempt.Condition, err)
	}
	return nil
}
