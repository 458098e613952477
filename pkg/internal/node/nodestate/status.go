package nodestate

import (
	"cmp"
	"slices"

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

// Status returns the RBLNNode's status. It keeps the times of the conditions that have not changed.
func (s *State) Status(bootID string, conditions []metav1.Condition) v1alpha1.RBLNNodeStatus {
	status := v1alpha1.RBLNNodeStatus{
		ObservedGeneration: s.Generation, BootID: bootID, API: s.API, Workload: s.Workload.Name(),
		DriverVersion: prose.Shorten(s.Snapshot.DriverVersion, maxValue), Conditions: slices.Clone(conditions),
	}
	status.OS = v1alpha1.NodeOS{ID: prose.Shorten(s.OS.ID, maxValue), VersionID: prose.Shorten(s.OS.VersionID, maxValue)}
	status.Driver = s.Driver
	status.Driver.Waiting = prose.Shorten(s.Driver.Waiting, maxReason)
	if len(s.Devices) == 0 && s.Snapshot.Incomplete {
		status.BootID = "" // With a boot ID and no devices, the controller would take the agent off this node.
	}
	for _, device := range s.Devices {
		d := v1alpha1.Device{
			Name: device.Address.Name(), Product: prose.Shorten(device.Product(), maxValue), Position: int32(device.Position),
			Card: prose.Shorten(s.WithDrainedSerial(device.Device).Card(), maxValue), Healthy: device.Problem == "",
			Reason: prose.Shorten(cmp.Or(device.Problem, device.Withheld), maxReason), MetricsName: prose.Shorten(device.Label, maxValue),
		}
		if since := device.Verdict.DeadSince; !since.IsZero() {
			d.DeadSince = new(metav1.NewTime(since).Rfc3339Copy())
		}
		if since, isIdle := s.IdleSince[device.Address]; isIdle {
			d.IdleSince = new(metav1.NewTime(since).Rfc3339Copy())
		}
		if pod, booked := s.Bookings[device.Address]; booked && !device.Held {
			d.BookedFor = pod.String()
		}
		d.Free = s.IsFree(device)
		status.NPUs++
		if status.NPUs == 1 {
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
	status.Blocks = s.blocks()
	for _, holder := range s.Holders[:min(len(s.Holders), maxHolders)] {
		status.Holders = append(status.Holders, v1alpha1.Holder{
			Kind: holder.Kind, Namespace: holder.Namespace, Name: prose.Shorten(holder.Name, maxName), Devices: holder.ExclusiveDevices().Names(),
		})
	}
	current := []metav1.Condition{s.Readiness(), s.degradation(), s.Validation(), s.withdrawalCondition()}
	if s.API == v1alpha1.APIDRA {
		current = append(current, s.devicePluginGone())
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.NodeDevicePluginGone)
	}
	for _, condition := range current {
		condition.ObservedGeneration, condition.Message = s.Generation, prose.Shorten(condition.Message, maxMessage)
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	return status
}

func (s *State) blocks() (all []v1alpha1.Blocks) {
	// Empty slots count, so that every block keeps its number.
	slots := append(s.AllDevices(), s.Snapshot.EmptySlots...)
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
