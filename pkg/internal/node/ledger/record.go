package ledger

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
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
	ID        string  `json:"id"`
	Namespace string  `json:"namespace,omitempty"`
	Name      string  `json:"name,omitempty"`
	Grants    []Grant `json:"devices"`
	// Groups are the RSD groups that the devices belong in. A group follows a container, so it
	// may have members that another claim of the same pod holds.
	Groups []npu.Set `json:"groups,omitempty"`
	// Closed are those of the groups that are to be replaced once their containers have ended. No container
	// starts in one meanwhile. Staged says that a group is to be replaced once an init container has started.
	Closed []npu.Set `json:"closed,omitempty"`
	Staged bool      `json:"staged,omitempty"`
	// BootID is the boot of a claim's last prepare, and Reboots counts the boots that had one before it.
	// The kubelet adds each boot's answer to the earlier ones, and with ResourceHealthStatus a CDI ID
	// that it has twice makes the pod's status invalid. So each boot has IDs of its own.
	BootID  string `json:"bootID,omitempty"`
	Reboots int    `json:"reboots,omitempty"`
	// Passthrough says that the devices go to a virtual machine, through VFIO. A release that does not
	// know the field still counts them as held.
	Passthrough bool `json:"passthrough,omitempty"`
	// PodClaim is what its pod calls such a claim, if it was made from a template.
	PodClaim string `json:"podClaim,omitempty"`
}

const podPrefix = "pod-"

// PodID is the ID of a container that has these devices from the device plugin, which is never told
// the pod. The kubelet's checkpoints hold paths made from it, so it can never change.
func PodID(devices npu.Set) string {
	return fmt.Sprintf("%s%.8x", podPrefix, sha256.Sum256([]byte(strings.Join(devices.Names(), ","))))
}

// FromDevicePlugin reports whether the holder is a container that asked with limits.
func (r Record) FromDevicePlugin() bool {
	return r.Kind == v1alpha1.HolderPod || r.Kind == v1alpha1.HolderVM
}

// IsPodID tells a [PodID] from a claim's UID.
func IsPodID(id string) bool { return strings.HasPrefix(id, podPrefix) }

// Grant is one device of a holder.
type Grant struct {
	Address npu.Address `json:"address"`
	// Request names the claim's request that the device answers, or the resource that a pod asked for.
	Request string `json:"request,omitempty"`
	// Admin marks administrative access, which sees a device without holding it.
	Admin bool `json:"admin,omitempty"`
	// IOMMUGroup is the group that the sandbox device plugin named to the kubelet, which never asks again.
	IOMMUGroup string `json:"iommuGroup,omitempty"`
	// VendorName is the rblnN by which the kubelet knows a device that the vendor's plugin handed out.
	// After a reboot it may be another chip's. VendorGroup is the ID of the RSD group that came with it, or [DefaultGroup].
	VendorName  string `json:"vendorName,omitempty"`
	VendorGroup int    `json:"vendorGroup,omitempty"`
}

// Held returns the devices that no other holder may have.
func (r Record) Held() npu.Set {
	var held []npu.Address
	for _, grant := range r.Grants {
		if !grant.Admin {
			held = append(held, grant.Address)
		}
	}
	return npu.NewSet(held...)
}

// HeldBy returns the devices that any of the holders holds.
func HeldBy(holders []Record) npu.Set {
	var held []npu.Address
	for _, holder := range holders {
		held = append(held, holder.Held()...)
	}
	return npu.NewSet(held...)
}

// Seen returns the devices that the holder's containers get, held or not.
func (r Record) Seen() npu.Set {
	seen := make([]npu.Address, len(r.Grants))
	for i, grant := range r.Grants {
		seen[i] = grant.Address
	}
	return npu.NewSet(seen...)
}

// Grouped returns the members of all the holder's groups.
func (r Record) Grouped() npu.Set { return npu.NewSet(slices.Concat(r.Groups...)...) }

// String names the holder in a message.
func (r Record) String() string {
	switch {
	case r.Name == "" && r.FromDevicePlugin():
		return "a pod with " + r.Held().String()
	case r.Name == "":
		return fmt.Sprintf("%s %s", r.Kind, r.ID)
	case r.Namespace == "":
		return r.Name
	}
	return fmt.Sprintf("%s %s/%s", r.Kind, r.Namespace, r.Name)
}

// idPattern keeps an ID fit for a file name and a CDI device name.
var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

func (r Record) validate() error {
	if !idPattern.MatchString(r.ID) {
		return fmt.Errorf("%q is not a valid holder ID", r.ID)
	}
	if !slices.Contains([]v1alpha1.HolderKind{v1alpha1.HolderClaim, v1alpha1.HolderPod, v1alpha1.HolderVM, v1alpha1.HolderForeign}, r.Kind) {
		return fmt.Errorf("%q is not a kind of holder", r.Kind)
	}
	if r.Reboots < 0 || r.Reboots > maxReboots {
		return fmt.Errorf("it counts %d reboots, and the limit is %d: recreate the pod", r.Reboots, maxReboots)
	}
	if len(r.Grants) == 0 {
		return errors.New("it lists no device")
	}
	for _, address := range r.Seen().Union(r.Grouped()) {
		if parsed, err := npu.ParseAddress(string(address)); err != nil || parsed != address {
			return fmt.Errorf("%q is not a PCI address", address)
		}
	}
	var grouped npu.Set
	for _, group := range r.Groups {
		if !group.Equal(npu.NewSet(group...)) || !group.Overlaps(r.Held()) || group.Overlaps(grouped) {
			return fmt.Errorf("the group of %s does not fit its devices", group)
		}
		grouped = grouped.Union(group)
	}
	return nil
}

type stored struct {
	Version int `json:"version"`
	Record
}

func encode(record Record) ([]byte, error) {
	if err := record.validate(); err != nil {
		return nil, err
	}
	data, err := json.Marshal(stored{formatVersion, record})
	return append(data, '\n'), err
}

func decode(id string, data []byte) (Record, error) {
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return Record{}, err
	}
	if s.Version != formatVersion {
		return Record{}, fmt.Errorf("its format is version %d, and this release reads version %d", s.Version, formatVersion)
	}
	if s.ID != id {
		return Record{}, fmt.Errorf("it belongs to %q", s.ID)
	}
	return s.Record, s.validate()
}
