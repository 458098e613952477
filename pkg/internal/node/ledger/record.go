package ledger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// formatVersion changes only when an older release would misread a record. New fields do not
// change it: readers ignore what they do not know.
const formatVersion = 1

// maxReboots bounds the size of a CDI spec.
const maxReboots = 1000

// Record says that one holder has some devices.
type Record struct {
	Kind v1alpha1.HolderKind `json:"kind"`
	// ID is a claim's UID. For other holders it is made from their devices, or an adopted pod's UID.
	ID        string            `json:"id"`
	Namespace string            `json:"namespace,omitempty"`
	Name      string            `json:"name,omitempty"`
	Devices   []AllocatedDevice `json:"devices"`
	// Groups are the RSD groups that the devices belong in. A group follows a container, so it
	// may have members that another claim of the same pod holds.
	Groups []npu.Set `json:"groups,omitempty"`
	// Closed lists the groups that will be replaced once their containers have ended. No container may start in
	// such a group meanwhile. Staged says that a group will be replaced once an init container has started.
	Closed []npu.Set `json:"closed,omitempty"`
	Staged bool      `json:"staged,omitempty"`
	// BootID is the boot in which the claim was last prepared, and Reboots counts the earlier boots in which it was
	// prepared. Reboots gives each boot its own CDI IDs. The kubelet adds each boot's IDs to the earlier ones, and
	// with ResourceHealthStatus a repeated ID makes the pod's status invalid.
	BootID  string `json:"bootID,omitempty"`
	Reboots int    `json:"reboots,omitempty"`
	// Passthrough says that the devices go to a virtual machine, through VFIO. A release that does not
	// know the field still counts them as held.
	Passthrough bool `json:"passthrough,omitempty"`
	// PodClaim is the pod's own name for a passthrough claim that was made from a template.
	PodClaim string `json:"podClaim,omitempty"`
}

const podPrefix = "pod-"

// PodID returns the holder ID of a container that has these devices from the device plugin. It is made from the
// devices because the kubelet never tells a device plugin the pod. The kubelet's checkpoints hold paths made from
// this ID, so the formula can never change.
func PodID(devices npu.Set) string {
	return fmt.Sprintf("%s%.8x", podPrefix, sha256.Sum256([]byte(strings.Join(devices.Names(), ","))))
}

// FromDevicePlugin reports whether the holder is a container that asked with limits.
func (r Record) FromDevicePlugin() bool {
	return r.Kind == v1alpha1.HolderPod || r.Kind == v1alpha1.HolderVM
}

// IsPodID tells a [PodID] from a claim's UID.
func IsPodID(id string) bool { return strings.HasPrefix(id, podPrefix) }

// AllocatedDevice is one device of a holder.
type AllocatedDevice struct {
	Address npu.Address `json:"address"`
	// Request names the claim's request that the device answers, or the resource that a pod asked for.
	Request string `json:"request,omitempty"`
	// Admin marks administrative access, which sees a device without holding it.
	Admin bool `json:"admin,omitempty"`
	// IOMMUGroup is the group that the sandbox device plugin named to the kubelet, which never asks again.
	IOMMUGroup string `json:"iommuGroup,omitempty"`
	// VendorName is the rblnN by which the kubelet knows a device that the vendor's plugin handed out. After a
	// reboot another chip may have that name. VendorGroup is the ID of the RSD group that came with the device, or
	// [DefaultGroup].
	VendorName  string `json:"vendorName,omitempty"`
	VendorGroup int    `json:"vendorGroup,omitempty"`
}

// ExclusiveDevices returns the devices that no other holder may have.
func (r Record) ExclusiveDevices() npu.Set {
	var held []npu.Address
	for _, allocated := range r.Devices {
		if !allocated.Admin {
			held = append(held, allocated.Address)
		}
	}
	return npu.NewSet(held...)
}

// HeldBy returns the devices that any of the holders holds.
func HeldBy(holders []Record) npu.Set {
	var held []npu.Address
	for _, holder := range holders {
		held = append(held, holder.ExclusiveDevices()...)
	}
	return npu.NewSet(held...)
}

// AllDevices returns the devices that the holder's containers get, held or not.
func (r Record) AllDevices() npu.Set {
	seen := make([]npu.Address, len(r.Devices))
	for i, allocated := range r.Devices {
		seen[i] = allocated.Address
	}
	return npu.NewSet(seen...)
}

// Grouped returns the members of all the holder's groups.
func (r Record) Grouped() npu.Set { return npu.NewSet(slices.Concat(r.Groups...)...) }

// String names the holder in a message.
func (r Record) String() string {
	switch {
	case r.Name == "" && r.FromDevicePlugin():
		return "a pod with " + r.ExclusiveDevices().String()
	case r.Name == "":
		return fmt.Sprintf("%s %s", r.Kind, r.ID)
	case r.Namespace == "":
		return r.Name
	}
	return fmt.Sprintf("%s %s/%s", r.Kind, r.Namespace, r.Name)
}

// CheckWorkload returns an error if the record is for containers and the node serves virtual machines, or the reverse.
func (r Record) CheckWorkload(nodeServesVMs bool) error {
	switch {
	case r.Passthrough == nodeServesVMs:
		return nil
	case nodeServesVMs:
		return errors.New("this node's NPUs are for virtual machines, and these were asked for a container: " +
			"recreate the pod or, for a virtual machine, use a DeviceClass whose name starts with vfio-")
	}
	return errors.New("this node's NPUs are for containers, and these were asked for a virtual machine: recreate the pod")
}

// HasDevicesOf reports whether two records are of the same allocation. Their groups may differ.
func (r Record) HasDevicesOf(other Record) bool {
	return slices.EqualFunc(r.Devices, other.Devices, func(a, b AllocatedDevice) bool {
		a.VendorGroup, b.VendorGroup = 0, 0
		return a == b
	})
}
