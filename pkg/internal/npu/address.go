// Package npu owns the types that describe a Rebellions NPU: its identity, its product and its place in a server.
// It does no I/O and has no locks.
package npu

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Address is a PCI address in lower case, such as 0000:05:00.0. It is a device's only
// lasting identity: the driver's names and indexes shift when devices come and go.
type Address string

var (
	addressPattern = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	namePattern    = regexp.MustCompile(`^npu-([0-9a-f]{4,8})-([0-9a-f]{2})-([0-9a-f]{2})-([0-7])$`)
	driverName     = regexp.MustCompile(`^rbln[0-9]+(-[0-9]+)?$`)
	toName         = strings.NewReplacer(":", "-", ".", "-")
)

// ParseAddress reads a PCI address in either letter case.
func ParseAddress(text string) (Address, error) {
	address := strings.ToLower(strings.TrimSpace(text))
	if !addressPattern.MatchString(address) {
		return "", fmt.Errorf("%q is not a PCI address such as 0000:05:00.0", text)
	}
	return Address(address), nil
}

// ParseName is the inverse of [Address.Name].
func ParseName(name string) (Address, error) {
	part := namePattern.FindStringSubmatch(name)
	if part == nil {
		return "", fmt.Errorf("%q is not a device name such as npu-0000-05-00-0", name)
	}
	return Address(part[1] + ":" + part[2] + ":" + part[3] + "." + part[4]), nil
}

// IsDriverName reports whether the text is a name that the kernel driver gives, such as rbln3 or rbln0-1.
func IsDriverName(text string) bool { return driverName.MatchString(text) }

// Name is the device's name in Kubernetes, such as npu-0000-05-00-0.
func (a Address) Name() string {
	return "npu-" + toName.Replace(string(a))
}

// Set is a sorted list of distinct addresses.
type Set []Address

// NewSet sorts a copy of the addresses and drops repeats.
func NewSet(addresses ...Address) Set {
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}

// Has reports whether the address is a member.
func (s Set) Has(address Address) bool {
	_, found := slices.BinarySearch(s, address)
	return found
}

// Overlaps reports whether the sets have a member in common.
func (s Set) Overlaps(other Set) bool { return slices.ContainsFunc(other, s.Has) }

// Contains reports whether every member of other is in s.
func (s Set) Contains(other Set) bool { return len(other.Without(s)) == 0 }

// Equal reports whether the sets have the same members.
func (s Set) Equal(other Set) bool { return slices.Equal(s, other) }

// Union returns the members of either set.
func (s Set) Union(other Set) Set { return NewSet(slices.Concat(s, other)...) }

// Without returns the members that are not in other.
func (s Set) Without(other Set) Set { return slices.DeleteFunc(slices.Clone(s), other.Has) }

// Names returns the members' names in Kubernetes.
func (s Set) Names() []string {
	names := make([]string, len(s))
	for i, address := range s {
		names[i] = address.Name()
	}
	return names
}

// String lists the members' names for a message.
func (s Set) String() string { return strings.Join(s.Names(), ", ") }
