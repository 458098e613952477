package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

// The schema's limits. One value past them would cost the whole status.
const (
	maxValue   = 64
	maxName    = 253
	maxReason  = 512
	maxMessage = 2048
	maxHolders = 256
)

// Status turns the view into a status, keeping the times of the conditions that have not changed.
func (v *State) Status(bootID string, conditions []metav1.Condition) v1alpha1.RBLNNodeStatus {
	status := v1alpha1.RBLNNodeStatus{
		ObservedGeneration: v.Generation, BootID: bootID, API: v.API, Workload: v.Workload.Name(),
		DriverVersion: prose.Shorten(v.Snapshot.DriverVersion, maxValue), Conditions: slices.Clone(conditions),
	}
	status.OS = v1alpha1.NodeOS{ID: prose.Shorten(v.OS.ID, maxValue), VersionID: prose.Shorten(v.OS.VersionID, maxValue)}
	status.Driver = v.Driver
	status.Driver.Waiting = prose.Shorten(v.Driver.Waiting, maxReason)
	if len(v.Devices) == 0 && v.Snapshot.Incomplete {
		status.BootID = "" // or the controller would take the agent off this node
	}
	for _, device := range v.Devices {
		d := v1alpha1.Device{
			Name: device.Address.Name(), Product: prose.Shorten(device.Product(), maxValue), Position: int32(device.Position),
			Card: prose.Shorten(device.Card(), maxValue), Healthy: device.Problem == "",
			Reason: prose.Shorten(cmp.Or(device.Problem, device.Withheld), maxReason),
		}
		if since := device.Verdict.DeadSince; !since.IsZero() {
			d.DeadSince = new(metav1.NewTime(since).Rfc3339Copy())
		}
		d.Free = d.Reason == "" && !device.Held && v.API != v1alpha1.APINone
		if status.NPUs++; status.NPUs == 1 {
			status.Product, status.Family = d.Product, device.Family()
		}
		if d.Healthy {
			status.Healthy++
		}
		if d.Free {
			status.Free++
		}
		if device.Parent != "" {
			d.PartitionMode = device.Partition()
		}
		status.Devices = append(status.Devices, d)
	}
	status.Blocks = v.blocks()
	for _, holder := range v.Holders[:min(len(v.Holders), maxHolders)] {
		status.Holders = append(status.Holders, v1alpha1.Holder{
			Kind: holder.Kind, Namespace: holder.Namespace, Name: prose.Shorten(holder.Name, maxName), Devices: holder.ExclusiveDevices().Names(),
		})
	}
	current := []metav1.Condition{v.Readiness(), v.degradation(), v.Validation(), v.withdrawal()}
	if v.API == v1alpha1.APIDRA {
		current = append(current, v.devicePluginGone())
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.NodeDevicePluginGone)
	}
	for _, condition := range current {
		condition.ObservedGeneration, condition.Message = v.Generation, prose.Shorten(condition.Message, maxMessage)
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}

func (v *State) blocks() (all []v1alpha1.Blocks) {
	// Empty slots count, so that every block keeps its number.
	slots := append(v.selectDevices(func(DeviceStatus) bool { return true }), v.Snapshot.EmptySlots...)
	slices.SortFunc(slots, func(a, b npu.Device) int { return cmp.Compare(a.Position, b.Position) })
	for level, size := range npu.BlockSizes {
		blocks := v1alpha1.Blocks{NPUs: int32(size)}
		for _, device := range slots {
			if device.Blocks[level] == len(blocks.Starts) {
				blocks.Starts = append(blocks.Starts, int32(device.Position))
			}
		}
		if len(blocks.Starts) > 0 {
			all = append(all, blocks)
		}
	}
	return all
}

// Readiness names the first thing that stands between the node and a pod.
func (v *State) Readiness() metav1.Condition {
	not := func(reason, message string) metav1.Condition {
		return metav1.Condition{Type: v1alpha1.NodeReady, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	}
	switch validation := v.Validation(); {
	case isRival(v.Takeover.rival):
		return not("VendorPluginRunning", fmt.Sprintf("Offering no NPU beside one of the vendor's plugins: %v", v.Takeover.rival))
	case v.draining != nil:
		return not("Withdrawn", fmt.Sprintf("%s: %v", v.Spec.Withdrawal, v.draining))
	case !v.withdrawnAt.IsZero():
		return not("Withdrawn", v.Spec.Withdrawal+": "+validation.Message)
	case v.StateDirError != nil && len(v.Devices) > 0:
		return not(v1alpha1.ReasonStateDirUnwritable, fmt.Sprintf("Offering no free NPU, since %v", v.StateDirError))
	case v.changing != nil && v.ChangesWorkload():
		return not("ChangingWorkload", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", cmp.Or(v.Spec.Workload, v1alpha1.WorkloadContainer), v.changing))
	case v.Workload.ForVMs && v.Spec.KeepBinding && v.Spec.API == v1alpha1.APINone:
		return not("NoAPI", cmp.Or(v.Spec.APIReason, "Nothing binds or offers NPUs for virtual machines"))
	case validation.Status != metav1.ConditionTrue:
		return not(validation.Reason, validation.Message)
	case v.Takeover.pending != nil:
		return not("TakingOver", fmt.Sprintf("Offering no NPU until the holders of the vendor's plugins are known: %v", v.Takeover.pending))
	case v.Takeover.rival != nil && v.HasSpec() && v.Spec.API != v1alpha1.APINone:
		return not("ChangingAPI", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", v.Spec.API, v.Takeover.rival))
	case v.changing != nil:
		return not("ChangingAPI", fmt.Sprintf("Offering no NPU until the node can change to %s: %v", v.Spec.API, v.changing))
	case v.API == v1alpha1.APINone:
		return not("NoAPI", cmp.Or(v.Spec.APIReason, "Waiting for the controller to choose an API"))
	case v.apiError != nil:
		return not("NotPublished", v.apiError.Error())
	}
	return metav1.Condition{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue, Reason: "Ready", Message: v.apiSummary}
}

// degradation reports what is wrong on a node that may still serve.
func (v *State) degradation() metav1.Condition {
	var reason string
	var messages []string
	for _, problem := range v.Problems {
		reason, messages = "RepairPending", append(messages, problem.Error())
	}
	for _, device := range v.Devices {
		if device.Problem != "" {
			reason, messages = cmp.Or(reason, "NPUUnhealthy"), append(messages, device.Address.Name()+": "+device.Problem)
		}
	}
	if v.annotationError != nil {
		reason, messages = "InvalidAnnotation", append([]string{v.annotationError.Error()}, messages...)
	}
	if extra := len(v.Snapshot.Devices) - maxDevices; extra > 0 {
		reason, messages = "TooManyNPUs", append(messages, fmt.Sprintf("%d NPUs past the limit of %d a node are not offered", extra, maxDevices))
	}
	if reason == "" {
		return metav1.Condition{Type: v1alpha1.NodeDegraded, Status: metav1.ConditionFalse, Reason: "AsExpected", Message: "Every NPU is healthy and nothing needs repair"}
	}
	return metav1.Condition{Type: v1alpha1.NodeDegraded, Status: metav1.ConditionTrue, Reason: reason, Message: strings.Join(messages, "; ")}
}

func (v *State) devicePluginGone() metav1.Condition {
	if v.remembered != nil {
		return metav1.Condition{Type: v1alpha1.NodeDevicePluginGone, Status: metav1.ConditionFalse, Reason: "Remembered", Message: v.remembered.Error()}
	}
	return metav1.Condition{Type: v1alpha1.NodeDevicePluginGone, Status: metav1.ConditionTrue, Reason: "Gone", Message: "The kubelet knows of no device plugin for the NPUs"}
}
