package why

import (
	"fmt"

	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"rbln-npu-operator/pkg/internal/preempt"
)

// explainReservation answers for a pod that the controller is freeing NPUs for. It returns nil for any other pod.
func (a *podAnalysis) explainReservation() *Answer {
	condition := preempt.ConditionOf(a.pod)
	if condition.Reason != preempt.Evicting && condition.Reason != preempt.Reserved {
		return nil
	}
	return &Answer{Reason: Preempting, Summary: condition.Message, Fix: "Wait for those pods' grace periods to end."}
}

// explainNoPreemption adds why a pod's priority has not got it NPUs. It gives the cause that the controller has recorded.
func (a *podAnalysis) explainNoPreemption(answer *Answer) {
	lacksNPUs := answer.Reason == TooFewFree || answer.Reason == NoWholeBlock || answer.Reason == TooFewNICs
	cause := preempt.WhyNoPreemption(a.pod)
	switch recorded := preempt.ConditionOf(a.pod).Message; {
	case recorded != "":
		answer.Details = append([]string{recorded}, answer.Details...)
	case lacksNPUs && cause != "" && schedulinghelper.PodPriority(a.pod) > 0:
		answer.Details = append([]string{fmt.Sprintf("No pod is evicted for it, because %s.", cause)}, answer.Details...)
	}
}
