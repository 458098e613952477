package npu

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// NoNUMA is the NUMA node of a device that has no affinity.
const NoNUMA = -1

// Obstacle is something about the machine that keeps a device from virtual machines.
type Obstacle string

// The obstacles. They are also reasons of the node's conditions.
const (
	NoIOMMU          Obstacle = "NoIOMMU"
	IOMMUGroupShared Obstacle = "IOMMUGroupShared"
)

// Device is one PCI function, which is one chip. Text that the host does not give is empty. The agent stores
// devices in devices.json under these Go field names, so a field cannot be renamed without a JSON tag.
type Device struct {
	Address  Address
	DeviceID string // such as 0x1250
	NUMA     int
	Root     string    // the PCIe root complex, such as pci0000:00
	Bridges  []Address // from the root port down to the device's parent
	Position int       // the place in topology order
	Blocks   Blocks
	// Parent is the physical function of an SR-IOV virtual function, and VFs counts the parent's virtual functions.
	Parent Address
	VFs    int

	// VFIO says that the device is for virtual machines. Node is then the node of its IOMMU group, and the other
	// fields that a driver gives are empty, so that the device looks the same after a reboot.
	VFIO       bool   `json:",omitempty"`
	IOMMUGroup string `json:",omitempty"`
	// Obstacle says why the device must not be bound to vfio-pci.
	Obstacle Obstacle `json:",omitempty"`

	// The fields from here to Memory are empty until a driver has brought the device up.
	Name          string // such as rbln3; it may change at each binding
	Node          DeviceNode
	CardName      string
	Serial        string
	UUID          string
	Firmware      string
	DriverVersion string
	LinkSpeed     string // such as 32.0GT/s
	LinkWidth     string // such as 16
	Memory        int64  // bytes

	// Unbound says that the device is on the bus, and has no driver or another one.
	Unbound bool
	// Problem says why the device cannot be used. It is empty for one that works.
	Problem string
}

// IsUp reports whether the driver that the device should have has brought it up.
func (d Device) IsUp() bool {
	hasVFIONode := d.VFIO && d.Node.Path != ""
	return d.Name != "" || hasVFIONode
}

// Card identifies the board that carries the chip. A chip with no serial counts as a card of its own.
func (d Device) Card() string {
	switch strings.ToLower(strings.Trim(d.Serial, "0")) {
	case "", "n/a", "unknown":
		return string(d.Address)
	}
	return d.Serial
}

// Partition is the vendor's name for how the chip is divided: none, vf1 or vf4.
func (d Device) Partition() string {
	if d.Parent == "" {
		return "none"
	}
	return "vf" + strconv.Itoa(d.VFs)
}

// Order sorts devices so that neighbours are close (by NUMA node, then along the PCI tree, with
// the chips of a card together) and numbers their positions and blocks.
func Order(devices []Device) {
	slices.SortFunc(devices, func(a, b Device) int {
		return cmp.Or(
			cmp.Compare(a.NUMA, b.NUMA),
			cmp.Compare(a.Root, b.Root),
			slices.Compare(append(slices.Clip(a.Bridges), a.Address), append(slices.Clip(b.Bridges), b.Address)),
		)
	})
	firstChip := map[string]int{}
	for i, device := range slices.Backward(devices) {
		firstChip[device.Card()] = i
	}
	slices.SortStableFunc(devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.NUMA, b.NUMA), cmp.Compare(firstChip[a.Card()], firstChip[b.Card()]))
	})
	for i := range devices {
		devices[i].Position = i
	}
	assignBlocks(devices)
}
