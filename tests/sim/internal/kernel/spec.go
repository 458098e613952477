// Package kernel is the simulated kernel driver: its state, and the sysfs and
// /dev entries that show it. It uses the standard library only, because every
// run of rbln-smi links it.
package kernel

import (
	"fmt"
	"regexp"
	"slices"
)

// Spec describes a machine. The zero value of each switch is the common case.
type Spec struct {
	// Chips are the NPUs, in ascending order of PCI address.
	Chips []Chip `json:"chips,omitempty"`
	// Foreign are PCI functions that are not NPUs.
	Foreign []Function `json:"foreign,omitempty"`

	DriverVersion string `json:"driverVersion"`
	Driver        Driver `json:"driver,omitempty"`
	Distro        Distro `json:"distro,omitempty"`
	// Unloaded boots the machine without the kernel module.
	Unloaded bool `json:"unloaded,omitempty"`
	// ReuseNumbers gives a reloaded module its former major numbers, as Linux does, and a recreated group its former minor number.
	// A node from before then works again, and may lead to another chip or group.
	ReuseNumbers bool `json:"reuseNumbers,omitempty"`

	Layout Layout `json:"layout,omitempty"`
	// OmitAttributes names sysfs attributes that this driver lacks, such as "card_name" or "pools".
	OmitAttributes []string `json:"omitAttributes,omitempty"`
	// NoDeviceLink and NoPCIAddr drop "device" and "pci_addr" from class entries.
	NoDeviceLink bool `json:"noDeviceLink,omitempty"`
	NoPCIAddr    bool `json:"noPCIAddr,omitempty"`
	// FiveStates selects the earlier encoding of "status", which has no PROBING.
	FiveStates bool `json:"fiveStates,omitempty"`

	// Recorded has, by PCI address, a real server's text for attributes that do not change, such as "fw_ver".
	Recorded map[string]Attributes `json:"recorded,omitempty"`

	// NoIOMMU gives no function an IOMMU group, and NoVFIO leaves the vfio-pci module uninstalled.
	NoIOMMU bool `json:"noIOMMU,omitempty"`
	NoVFIO  bool `json:"noVFIO,omitempty"`

	SMI Dialect `json:"smi,omitzero"`
}

// Attributes maps the names of sysfs files to their text.
type Attributes map[string]string

// Text returns the recorded text of a device's attribute, or else the simulator's own.
func (s Spec) Text(address, attribute, simulated string) string {
	if text, recorded := s.Recorded[address][attribute]; recorded {
		return text
	}
	return simulated
}

// Function is a PCI function.
type Function struct {
	Address string `json:"address"`
	// Root is the root complex, as in "pci0000:00".
	Root string `json:"root"`
	// Bridges lead from the root port down to the function's parent.
	Bridges []string `json:"bridges,omitempty"`
	// Vendor, DeviceID and Class are hexadecimal, without "0x".
	Vendor   string `json:"vendor"`
	DeviceID string `json:"deviceID"`
	Class    string `json:"class"`
	// NUMA is -1 for no affinity.
	NUMA int `json:"numa"`
}

// Chip is one NPU. The chips of a card share a Serial.
type Chip struct {
	Function
	Product  string `json:"product"`
	Serial   string `json:"serial"`
	UUID     string `json:"uuid"`
	Memory   int64  `json:"memory"`
	Location int    `json:"location,omitempty"`
	// VFs is the number of SR-IOV virtual functions, which are at the functions .1 to .4.
	VFs int `json:"vfs,omitempty"`
	// SharesGroupWith is the address of a foreign function in the chip's IOMMU group.
	SharesGroupWith string `json:"sharesGroupWith,omitempty"`
}

// Dialect selects a build of rbln-smi.
type Dialect struct {
	// PCISelectors makes "group -a" take PCI addresses instead of indexes.
	PCISelectors bool    `json:"pciSelectors,omitempty"`
	Scalars      Scalars `json:"scalars,omitempty"`
	// GlobalIndex makes "-j" count npu across groups. "-g -j" still counts within each.
	GlobalIndex bool `json:"globalIndex,omitempty"`
	// Unordered lists devices out of name order.
	Unordered bool `json:"unordered,omitempty"`
	// StderrNoise writes a warning to stderr on every run.
	StderrNoise bool `json:"stderrNoise,omitempty"`
	// Unpacks makes the executable copy itself into TMPDIR and run that copy, as a packed Python
	// program loads its libraries from there. It fails where TMPDIR is read-only or noexec.
	Unpacks bool `json:"unpacks,omitempty"`
}

// Driver says where the driver's files are.
type Driver string

// Distro decides the library directories and os-release.
type Distro string

// Layout says which sysfs classes describe the NPUs.
type Layout string

// Scalars gives the JSON types of the fields that vary between builds of rbln-smi.
type Scalars string

// The values of the switches. Package sim documents them.
const (
	DriverHost      Driver = ""
	DriverContainer Driver = "container"
	DriverNone      Driver = "none"

	Ubuntu Distro = ""
	RHEL   Distro = "rhel"

	LayoutRebellions Layout = ""
	LayoutAccel      Layout = "accel"
	LayoutBoth       Layout = "both"
	LayoutBareAccel  Layout = "bare-accel"

	ScalarsCaptured Scalars = ""
	ScalarsStrings  Scalars = "strings"
	ScalarsNumbers  Scalars = "numbers"
)

// MaxVersionLength bounds Spec.DriverVersion, which is stamped into rbln-smi.
const MaxVersionLength = 64

// Validate reports the first thing that makes the spec unusable.
func (s Spec) Validate() error {
	switch {
	case s.DriverVersion == "" || len(s.DriverVersion) > MaxVersionLength:
		return fmt.Errorf("driverVersion %q must have 1 to %d bytes", s.DriverVersion, MaxVersionLength)
	case !slices.Contains([]Driver{DriverHost, DriverContainer, DriverNone}, s.Driver):
		return fmt.Errorf("driver %q must be empty, container or none", s.Driver)
	case s.Distro != Ubuntu && s.Distro != RHEL:
		return fmt.Errorf("distro %q must be empty or rhel", s.Distro)
	case !slices.Contains([]Layout{LayoutRebellions, LayoutAccel, LayoutBoth, LayoutBareAccel}, s.Layout):
		return fmt.Errorf("layout %q must be empty, accel, both or bare-accel", s.Layout)
	case !slices.Contains([]Scalars{ScalarsCaptured, ScalarsStrings, ScalarsNumbers}, s.SMI.Scalars):
		return fmt.Errorf("smi.scalars %q must be empty, strings or numbers", s.SMI.Scalars)
	}
	optional := []string{"status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver",
		"dram_total", "dram_used", "dev", "uevent", "name", "pci_addr", "pools", "rsd_group", "config", "aer_dev_fatal"}
	for _, name := range s.OmitAttributes {
		if !slices.Contains(optional, name) {
			return fmt.Errorf("omitAttributes: %q is not one of %v", name, optional)
		}
	}
	address := regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	root := regexp.MustCompile(`^pci[0-9a-f]{4,}:[0-9a-f]{2}$`)
	functions := slices.Clone(s.Foreign)
	for _, c := range s.Chips {
		if c.VFs < 0 || c.VFs > 4 {
			return fmt.Errorf("%s must have 0 to 4 virtual functions", c.Address)
		}
		functions = append(functions, c.Function)
	}
	id := regexp.MustCompile(`^[0-9a-f]{4}$`)
	seen := map[string]bool{}
	for _, f := range functions {
		for _, a := range append([]string{f.Address}, f.Bridges...) {
			if !address.MatchString(a) {
				return fmt.Errorf("PCI address %q must look like 0000:0c:00.0", a)
			}
		}
		if !root.MatchString(f.Root) {
			return fmt.Errorf("root %q of %s must look like pci0000:00", f.Root, f.Address)
		}
		if !id.MatchString(f.DeviceID) {
			return fmt.Errorf("device ID %q of %s must look like 1220", f.DeviceID, f.Address)
		}
		if seen[f.Address] {
			return fmt.Errorf("PCI address %s is used twice", f.Address)
		}
		seen[f.Address] = true
	}
	return nil
}
