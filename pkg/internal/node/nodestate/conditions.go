package nodestate

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// Readiness names the first thing that stands between the node and a pod.
func (s *State) Readiness() metav1.Condition {
	not := func(reason, message string) metav1.Condition {
		return metav1.Condition{Type: v1alpha1.NodeReady, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	}
	switch validation := s.Validation(); {
	case s.Takeover.VendorPluginFound():
		return not("VendorPluginRunning", fmt.Sprintf("Offering no NPU beside one of the vendor's plugins: %v", s.Takeover.VendorPlugin))
	case s.Withdrawal != nil && !s.Withdrawal.IsDrained():
		return not("Withdrawn", fmt.Sprintf("%s: %v", s.Spec.Withdrawal, s.Withdrawal.Blocker))
	case s.Withdrawal != nil:
		return not("Withdrawn", s.Spec.Withdrawal+": "+validation.Message)
	case s.StateDirError != nil && len(s.Devices) > 0:
		return not(v1alpha1.ReasonStateDirUnwritable, fmt.Sprintf("Offering no free NPU, since %v", s.StateDirError))
	case s.Change != nil && s.ChangesWorkload():
		return not("ChangingWorkload", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", cmp.Or(s.Spec.Workload, v1alpha1.WorkloadContainer), s.Change.Blocker))
	case s.Workload.ForVMs && s.Spec.KeepBinding && s.Spec.API == v1alpha1.APINone:
		return not("NoAPI", cmp.Or(s.Spec.APIReason, "Nothing binds or offers NPUs for virtual machines"))
	case validation.Status != metav1.ConditionTrue:
		return not(validation.Reason, validation.Message)
	case s.Takeover.Pending != nil:
		return not("TakingOver", fmt.Sprintf("Offering no NPU until the holders of the vendor's plugins are known: %v", s.Takeover.Pending))
	case s.Takeover.VendorPlugin != nil && s.HasSpec() && s.Spec.API != v1alpha1.APINone:
		return not("ChangingAPI", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", s.Spec.API, s.Takeover.VendorPlugin))
	case s.Change != nil:
		return not("ChangingAPI", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", s.Spec.API, s.Change.Blocker))
	case s.API == v1alpha1.APINone:
		return not("NoAPI", cmp.Or(s.Spec.APIReason, "Waiting for the controller to choose an API"))
	case s.Publication.Error != nil:
		return not("NotPublished", s.Publication.Error.Error())
	}
	return metav1.Condition{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue, Reason: "Ready", Message: s.Publication.Summary}
}

// degradation reports what is wrong on a node that may still serve.
func (s *State) degradation() metav1.Condition {
	var reason string
	var messages []string
	for _, problem := range s.Problems {
		reason, messages = "RepairPending", append(messages, problem.Error())
	}
	for _, device := range s.Devices {
		if device.Problem != "" {
			reason, messages = cmp.Or(reason, "NPUUnhealthy"), append(messages, device.Address.Name()+": "+device.Problem)
		}
	}
	if s.annotationError != nil {
		reason, messages = "InvalidAnnotation", append([]string{s.annotationError.Error()}, messages...)
	}
	if extra := len(s.Snapshot.Devices) - maxDevices; extra > 0 {
		reason, messages = "TooManyNPUs", append(messages, fmt.Sprintf("%d NPUs past the limit of %d a node are not offered", extra, maxDevices))
	}
	if reason == "" {
		return metav1.Condition{Type: v1alpha1.NodeDegraded, Status: metav1.ConditionFalse, Reason: "AsExpected", Message: "Every NPU is healthy and nothing needs repair"}
	}
	return metav1.Condition{Type: v1alpha1.NodeDegraded, Status: metav1.ConditionTrue, Reason: reason, Message: strings.Join(messages, "; ")}
}

func (s *State) devicePluginGone() metav1.Condition {
	if s.Publication.PluginRemembered != nil {
		return metav1.Condition{Type: v1alpha1.NodeDevicePluginGone, Status: metav1.ConditionFalse, Reason: "Remembered", Message: s.Publication.PluginRemembered.Error()}
	}
	return metav1.Condition{Type: v1alpha1.NodeDevicePluginGone, Status: metav1.ConditionTrue, Reason: "Gone", Message: "The kubelet knows of no device plugin for the NPUs"}
}

func (s *State) withdrawalCondition() metav1.Condition {
	condition := metav1.Condition{Type: v1alpha1.NodeWithdrawn, Status: metav1.ConditionFalse}
	switch {
	case s.Withdrawal == nil:
		condition.Reason, condition.Message = "NotAsked", "The node has not been asked to withdraw"
	case !s.Withdrawal.IsDrained():
		condition.Reason, condition.Message = "Draining", s.Withdrawal.Blocker.Error()
	default:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "Withdrawn", "The node offers no NPU and has no holder"
	}
	return condition
}
