package inventory

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// bridgeClass is that of PCI bridges, which the kernel lets share a group with a passed-through device.
const bridgeClass = "0x0604"

// vfioNodes is what a virtual machine needs of a function that is bound to vfio-pci.
type vfioNodes struct {
	group, control npu.DeviceNode
	problem        string
}

func readForVMs(root host.Root, name string) pciFunction {
	f := readPCIFunction(root, name)
	dir, err := root.Path(path.Join(host.PCIDevices, name))
	if err == nil && !strings.HasPrefix(attribute(dir, "class"), bridgeClass) {
		f.group = host.LinkName(dir, "iommu_group")
	}
	f.vfio = readVFIO(root, f)
	return f
}

func readVFIO(root host.Root, f pciFunction) vfioNodes {
	if f.driver != vfio.Driver || f.group == "" {
		return vfioNodes{}
	}
	// The iommu_group link is read again, because a function that left the bus and came back is in a new group.
	group, groupErr := root.DeviceNode(vfio.GroupNode(host.LinkName(f.dir, "iommu_group")))
	control, controlErr := root.DeviceNode(vfio.ControlNode)
	if err := cmp.Or(groupErr, controlErr); err != nil {
		return vfioNodes{problem: err.Error()}
	}
	return vfioNodes{group: group, control: control}
}

// describeForVMs builds the device for virtual machines. all has every function of the bus by address, which shows
// whether the device shares its IOMMU group.
func describeForVMs(f pciFunction, all map[string]pciFunction) npu.Device {
	device := f.device
	device.VFIO, device.IOMMUGroup, device.Unbound = true, f.group, f.driver != vfio.Driver
	var others []string
	for name, other := range all {
		if other.group == f.group && other.device.Address != device.Address {
			others = append(others, name)
		}
	}
	switch {
	case f.group == "":
		device.Obstacle = npu.NoIOMMU
		device.Problem = "it is in no IOMMU group: turn on VT-d or AMD-Vi in the firmware, " +
			"and boot the kernel with intel_iommu=on or its like"
	case len(others) > 0:
		// Sharing with another NPU is an obstacle too, because the two could not go to different virtual machines.
		device.Obstacle = npu.IOMMUGroupShared
		device.Problem = fmt.Sprintf("it shares IOMMU group %s with %s, and a virtual machine takes a whole group: "+
			"turn on ACS in the firmware, or move the card to another slot", f.group, slices.Min(others))
	case device.Unbound:
		device.Problem = "it is not bound to " + vfio.Driver
	default:
		device.Node, device.Problem = f.vfio.group, f.vfio.problem
	}
	return device
}
