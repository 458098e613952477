package deviceplugin

import (
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

var familyResources = map[string]string{"atom": rbln.AtomResource, "rebel100": rbln.RebelResource}

// ResourceOf names the extended resource that a device is offered as. generic is Config.GenericName.
func ResourceOf(device npu.Device, generic bool) string {
	family, known := familyResources[device.Family()]
	switch {
	case device.VFIO && device.Parent != "":
		return rbln.Prefix + device.Product() + "_VF"
	case device.VFIO:
		return rbln.Prefix + device.Product() + "_PF"
	case device.Parent != "":
		return rbln.Resource + "-" + device.Partition()
	case known && !generic:
		return family
	default:
		return rbln.Resource
	}
}
