package inventory

import (
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// pciFunction is what the PCI bus says about an address, with or without a driver.
type pciFunction struct {
	device npu.Device
	dir    string
	isNPU  bool
	// vfs counts the function's virtual functions. A function that has any is not a compute device itself.
	vfs    int
	driver string
	// poolName is the device's name as the oldest drivers give it.
	poolName string
	// group is the IOMMU group, and is empty for a bridge. Only a scan for virtual machines sets group and vfio.
	group string
	vfio  vfioNodes
}

var rootComplex = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)

func readPCIFunction(root host.Root, name string) pciFunction {
	address, err := npu.ParseAddress(name)
	if err != nil {
		return pciFunction{}
	}
	dir, err := root.Path(path.Join(host.PCIDevices, name))
	if err != nil {
		return pciFunction{}
	}
	isRebellions := strings.EqualFold(attribute(dir, "vendor"), npu.VendorID)
	if !isRebellions || !strings.HasPrefix(attribute(dir, "class"), npu.ClassPrefix) {
		return pciFunction{}
	}
	vfs, _ := strconv.Atoi(attribute(dir, "sriov_numvfs"))
	f := pciFunction{
		dir: dir, isNPU: true, vfs: vfs, driver: host.LinkName(dir, "driver"),
		device: npu.Device{
			Address: address, DeviceID: strings.ToLower(attribute(dir, "device")), NUMA: npu.NoNUMA,
			LinkSpeed: linkSpeed(attribute(dir, "current_link_speed")),
			LinkWidth: linkWidth(attribute(dir, "current_link_width")),
		},
	}
	f.device.Parent, _ = npu.ParseAddress(host.LinkName(dir, "physfn"))
	if numa, err := strconv.Atoi(attribute(dir, "numa_node")); err == nil && numa >= 0 {
		f.device.NUMA = numa
	}
	for element := range strings.SplitSeq(strings.TrimPrefix(filepath.Dir(dir), string(root)), "/") {
		if bridge, err := npu.ParseAddress(element); err == nil {
			f.device.Bridges = append(f.device.Bridges, bridge)
		} else if f.device.Root == "" && rootComplex.MatchString(element) {
			f.device.Root = element
		}
	}
	if _, pools, found := strings.Cut(attribute(dir, "pools"), "\n"); found {
		f.poolName, _, _ = strings.Cut(strings.Join(strings.Fields(pools), " "), " ")
	}
	return f
}

// attribute reads a sysfs attribute. Every attribute is optional, so a failed read gives an empty string.
func attribute(dir, name string) string {
	text, _ := host.ReadText(filepath.Join(dir, name))
	return text
}

// linkSpeed turns "32.0 GT/s PCIe" and "32GT/s" into "32.0GT/s".
func linkSpeed(text string) string {
	number, _, _ := strings.Cut(text, "GT/s")
	speed, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	plausible := speed >= 1 && speed < 1e4
	if err != nil || !plausible {
		return ""
	}
	return strconv.FormatFloat(speed, 'f', 1, 64) + "GT/s"
}

func linkWidth(text string) string { return strings.TrimPrefix(text, "x") }
