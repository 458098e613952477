package ledger

import (
	"slices"
	"strings"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// DefaultGroup is the VendorGroup of a device that the vendor's driver left in group 0, as it does when a group
// command fails.
const DefaultGroup = -1

// AdoptedPodID is the ID of a pod that has devices from the vendor's device plugin.
func AdoptedPodID(uid string) string { return podPrefix + uid }

// AdoptedPod returns the UID in an [AdoptedPodID].
func (r Record) AdoptedPod() string { return strings.TrimPrefix(r.ID, podPrefix) }

// Adopted reports whether the holder got its devices from one of the vendor's plugins.
func (r Record) Adopted() bool { return len(r.Devices) > 0 && r.Devices[0].VendorName != "" }

// Unprepared reports whether the holder is an adopted claim that is allocated and not prepared.
// It keeps its devices from others, and has no group or CDI spec.
func (r Record) Unprepared() bool {
	return r.Adopted() && r.Kind == v1alpha1.HolderClaim && r.BootID == ""
}

// awaitsPrepare reports whether the holder is an adopted claim that has not been prepared during the given
// boot, so that its groups are still undecided.
func (r Record) awaitsPrepare(bootID string) bool {
	if !r.Adopted() || r.Kind != v1alpha1.HolderClaim || len(r.Groups) > 0 {
		return false
	}
	preparedInOtherBoot := bootID != "" && r.BootID != bootID
	return r.Unprepared() || preparedInOtherBoot
}

// VendorGroup returns the ID that the vendor's plugin gave one of the holder's groups, or zero.
func (r Record) VendorGroup(group npu.Set) int {
	for _, allocated := range r.Devices {
		if group.Has(allocated.Address) && allocated.VendorGroup > 0 {
			return allocated.VendorGroup
		}
	}
	return 0
}

// InDefaultGroup reports whether the vendor's driver left the holder's devices in group 0.
func (r Record) InDefaultGroup() bool {
	return slices.ContainsFunc(r.Devices, func(allocated AllocatedDevice) bool { return allocated.VendorGroup == DefaultGroup })
}

// WithVendorGroup returns the record with this group in place of those that it overlaps.
func (r Record) WithVendorGroup(group npu.Set, id int) Record {
	r.Groups = append(slices.DeleteFunc(slices.Clone(r.Groups), group.Overlaps), group)
	r.Devices = slices.Clone(r.Devices)
	for i, allocated := range r.Devices {
		if group.Has(allocated.Address) {
			r.Devices[i].VendorGroup = id
		}
	}
	return r
}

// AsUnprepared returns an adopted claim's record with nothing but its devices.
func (r Record) AsUnprepared() Record {
	r.BootID, r.Reboots = "", 0
	r.Groups, r.Closed, r.Staged = nil, nil, false
	r.Devices = slices.Clone(r.Devices)
	for i := range r.Devices {
		r.Devices[i].VendorGroup = 0
	}
	return r
}
