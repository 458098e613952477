package nodestate

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// failedCheck is a check of the node that has failed.
type failedCheck struct{ reason, message string }

// DriverWorks reports whether every check passes, leaving out that of the container runtime.
func (s *State) DriverWorks() bool { return s.driverFailure() == nil }

// driverFailure returns the first check of the driver that fails, or nil.
func (s *State) driverFailure() *failedCheck {
	var unbound, unhealthy []DeviceStatus
	for _, device := range s.Devices {
		if device.Unbound && !device.OutOfService {
			unbound = append(unbound, device)
		}
		if device.Problem != "" {
			unhealthy = append(unhealthy, device)
		}
	}
	switch binding := s.bindingFailure(); {
	case len(s.Devices) == 0:
		return &failedCheck{"NoNPUs", "No Rebellions NPU is on the PCI bus"}
	case binding != nil:
		return binding
	case s.UnloadPermitted || s.Snapshot.SMIPaused:
		return &failedCheck{"DriverChanging", "Driver check: the driver is being replaced"}
	case s.Snapshot.DriverError != nil:
		return &failedCheck{"DriverMissing", "Driver check: " + s.Snapshot.DriverError.Error()}
	case s.Snapshot.Driver.Orphaned:
		return &failedCheck{"DriverPodDown", "Driver check: the loaded driver serves its holders, but no new ones until its pod is back"}
	case s.LibrariesError != nil:
		return &failedCheck{"LibrariesMissing", "Driver check: " + s.LibrariesError.Error()}
	case len(unhealthy) == len(s.Devices):
		return &failedCheck{"NoHealthyNPU", fmt.Sprintf("Driver check: no NPU can be used; %s: %s", unhealthy[0].Address.Name(), unhealthy[0].Problem)}
	case len(unbound) > 0:
		return &failedCheck{"BindingFailed", fmt.Sprintf("Binding check: %d of %d NPUs are not bound to the rebellions driver, such as %s; the others are offered",
			len(unbound), len(s.Devices), unbound[0].Address.Name())}
	case s.Snapshot.SMIError != nil:
		return &failedCheck{"SMIFailed", "rbln-smi check: " + s.Snapshot.SMIError.Error()}
	}
	return nil
}

// Validation returns the condition Validated.
func (s *State) Validation() metav1.Condition {
	failure := s.driverFailure()
	if failure == nil && s.RuntimeError != nil {
		failure = &failedCheck{"CDIUnavailable", "CDI check: " + s.RuntimeError.Error()}
	}
	if failure == nil {
		message := "The binding, driver, rbln-smi and CDI checks pass"
		if s.Workload.ForVMs {
			message = "The IOMMU, vfio-pci binding and CDI checks pass"
		}
		return metav1.Condition{Type: v1alpha1.NodeValidated, Status: metav1.ConditionTrue, Reason: "Passed", Message: message}
	}
	if s.Driver.Waiting != "" {
		failure.message += "; the new driver pod waits: " + s.Driver.Waiting
	}
	return metav1.Condition{Type: v1alpha1.NodeValidated, Status: metav1.ConditionFalse, Reason: failure.reason, Message: failure.message}
}
