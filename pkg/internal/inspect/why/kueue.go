package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/preempt"
)

// kueueWorkload has the fields of Kueue's Workload that say why it waits.
type kueueWorkload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		QueueName string `json:"queueName"`
		Active    *bool  `json:"active"`
	} `json:"spec"`
	Status struct {
		Conditions      []metav1.Condition `json:"conditions"`
		AdmissionChecks []struct {
			Name    string `json:"name"`
			State   string `json:"state"`
			Message string `json:"message"`
		} `json:"admissionChecks"`
	} `json:"status"`
}

func isKueuesGate(gate corev1.PodSchedulingGate) bool {
	return strings.HasPrefix(gate.Name, preempt.KueuePrefix)
}

// explainKueuesGate answers for a pod that exists, and that Kueue keeps from the scheduler.
func (a *podAnalysis) explainKueuesGate(ctx context.Context) *Answer {
	isOwner := func(owner metav1.OwnerReference) bool { return owner.UID == a.pod.UID }
	for _, workload := range a.readWorkloads(ctx, a.pod.Namespace) {
		if workload.Name == a.pod.Annotations[preempt.KueuePrefix+"workload"] || slices.ContainsFunc(workload.OwnerReferences, isOwner) {
			return workload.explain("it")
		}
	}
	return &Answer{
		Reason: Gated, Summary: "Kueue holds it back, and no Workload was found for it.",
		Fix: fmt.Sprintf("Ask again in a moment. If this lasts, see `kubectl get workloads -n %s` and Kueue's log.", a.pod.Namespace),
	}
}

// explainSuspended answers for the name of a Job or a similar object, which has no pods until Kueue admits it.
// It returns nil if Kueue holds back nothing of that name.
func (a *podAnalysis) explainSuspended(ctx context.Context, namespace, name string) *Answer {
	for _, workload := range a.readWorkloads(ctx, namespace) {
		conditions := workload.Status.Conditions
		// An evicted Workload stays admitted until its pods have stopped.
		runs := meta.IsStatusConditionTrue(conditions, "Admitted") && !meta.IsStatusConditionTrue(conditions, "Evicted")
		if runs || meta.IsStatusConditionTrue(conditions, "Finished") {
			continue
		}
		for _, owner := range workload.OwnerReferences {
			if owner.Name == name {
				return workload.explain("this " + owner.Kind)
			}
		}
	}
	return nil
}

// explain quotes what Kueue has recorded.
func (w kueueWorkload) explain(subject string) *Answer {
	answer := &Answer{
		Reason: Gated, Summary: fmt.Sprintf("Kueue holds %s back in the queue %s.", subject, cmp.Or(w.Spec.QueueName, "(none)")),
		Fix: fmt.Sprintf("%s `kubectl describe workload %s -n %s` has the history.", w.advice(), w.Name, w.Namespace),
	}
	if w.isDeactivated() {
		answer.Details = append(answer.Details, "Its Workload has been deactivated.")
	}
	for _, condition := range w.Status.Conditions {
		isTrue := condition.Status == metav1.ConditionTrue
		if (condition.Type == "QuotaReserved" && !isTrue) || (condition.Type == "Evicted" && isTrue) {
			answer.Details = append(answer.Details, fmt.Sprintf("%s: %s", condition.Reason, condition.Message))
		}
	}
	for _, check := range w.Status.AdmissionChecks {
		if check.State != "Ready" {
			answer.Details = append(answer.Details, fmt.Sprintf("The admission check %s is %s: %s", check.Name, check.State, check.Message))
		}
	}
	return answer
}

func (w kueueWorkload) isDeactivated() bool { return w.Spec.Active != nil && !*w.Spec.Active }

// advice tells a wait for quota from the waits that never end by themselves.
func (w kueueWorkload) advice() string {
	reserved := meta.FindStatusCondition(w.Status.Conditions, "QuotaReserved")
	switch {
	case w.isDeactivated():
		return "Set spec.active of its Workload to true, or create it anew."
	case reserved == nil || reserved.Reason != "Inadmissible":
		return "Wait for quota, or ask for less."
	case strings.Contains(reserved.Message, limits.TemplatePrefix) && strings.Contains(reserved.Message, "not supported"):
		return fmt.Sprintf("This Kueue cannot count the claim for an aligned block. Run the pod in a Job, "+
			"or for up to 8 NPUs create it anew with the annotation %s: %s.", limits.PlacementAnnotation, limits.Anywhere)
	}
	return "Free quota will not help until that cause is removed."
}

// readWorkloads uses the newest version of Kueue's API that the cluster serves. It returns nothing on a cluster without Kueue.
func (a *podAnalysis) readWorkloads(ctx context.Context, namespace string) []kueueWorkload {
	for _, version := range []string{"v1beta2", "v1beta1"} {
		var raw unstructured.UnstructuredList
		raw.SetGroupVersionKind(schema.GroupVersionKind{Group: "kueue.x-k8s.io", Version: version, Kind: "WorkloadList"})
		err := a.reader.List(ctx, &raw, client.InNamespace(namespace))
		if kube.Absent(err) {
			continue
		}
		var list struct {
			Items []kueueWorkload `json:"items"`
		}
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.UnstructuredContent(), &list)
		}
		if err != nil {
			a.noteReadError("Kueue's Workloads", err)
		}
		return list.Items
	}
	return nil
}
