package dra

import (
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// RecordOf returns a record with the claim's devices that are this driver's, and without groups.
func (p *Plugin) RecordOf(claim *resourceapi.ResourceClaim) (ledger.Record, error) {
	record := ledger.Record{Kind: v1alpha1.HolderClaim, ID: string(claim.UID), Namespace: claim.Namespace, Name: claim.Name}
	if claim.Status.Allocation == nil {
		return record, fmt.Errorf("claim %s is not allocated", claim.Name)
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != p.DriverName {
			continue
		}
		if result.Pool != p.NodeName {
			return record, fmt.Errorf("claim %s has a device of node %s, not of %s", claim.Name, result.Pool, p.NodeName)
		}
		var vendorName string
		address, err := npu.ParseName(result.Device)
		if err != nil {
			vendorName = result.Device
			address, err = p.Adopter.FindDevice(record.ID, vendorName)
		}
		if err != nil {
			return record, fmt.Errorf("claim %s was not allocated from this driver's devices; recreate it: %w", claim.Name, err)
		}
		forVM := strings.HasPrefix(classOf(claim, result.Request), vfioClassPrefix)
		if len(record.Devices) > 0 && forVM != record.Passthrough {
			return record, fmt.Errorf("claim %s asks for NPUs both for a container and for a virtual machine, "+
				"and a node serves only one", claim.Name)
		}
		record.Passthrough = forVM
		if forVM {
			if ptr.Deref(result.AdminAccess, false) {
				return record, fmt.Errorf("claim %s asks for admin access to a VFIO device, "+
					"which only one process can open: drop adminAccess", claim.Name)
			}
			record.PodClaim = claim.Annotations[resourceapi.PodResourceClaimAnnotation]
		}
		record.Devices = append(record.Devices, ledger.AllocatedDevice{
			Address: address, Request: resourceclaim.BaseRequestRef(result.Request), Admin: ptr.Deref(result.AdminAccess, false),
			VendorName: vendorName,
		})
	}
	return record, nil
}

// vfioClassPrefix starts the name of a DeviceClass for virtual machines. A device has the same name
// for both workloads, so the class is all that tells what an allocation was made for.
const vfioClassPrefix = "vfio-"

// classOf returns the DeviceClass of a request or subrequest.
func classOf(claim *resourceapi.ResourceClaim, reference string) string {
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil && request.Name == reference {
			return request.Exactly.DeviceClassName
		}
		for _, sub := range request.FirstAvailable {
			if request.Name+"/"+sub.Name == reference {
				return sub.DeviceClassName
			}
		}
	}
	return ""
}
