package dra

import (
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// unhealthyTaint keeps new claims off a device that cannot be used.
var unhealthyTaint = resourceapi.DeviceTaint{Key: rbln.UnhealthyTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}

// sliceDevices describes the devices for the slice. A device that cannot be used is tainted if the
// cluster keeps taints, and otherwise left out: a dropped taint would leave it allocatable.
func sliceDevices(devices []npu.Device, taints bool) []resourceapi.Device {
	taints = taints && len(devices) <= resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures
	var described []resourceapi.Device
	for _, device := range devices {
		d := describe(device)
		if device.Problem != "" {
			if !taints {
				continue
			}
			d.Taints = []resourceapi.DeviceTaint{unhealthyTaint}
		}
		described = append(described, d)
	}
	return described
}

func describe(device npu.Device) resourceapi.Device {
	return resourceapi.Device{
		Name:       device.Address.Name(),
		Attributes: Attributes(device),
		Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
			"memory": {Value: *resource.NewQuantity(device.Memory, resource.BinarySI)},
		},
	}
}

// Attributes gives every device the same keys, since a selector that reads a missing one aborts the
// whole allocation. Only the NUMA node, under both its names, may be absent, as Kubernetes defines it.
func Attributes(device npu.Device) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
	kind, deviceID := "npu", device.DeviceID
	if device.VFIO {
		kind, deviceID = "vfio", strings.TrimPrefix(deviceID, "0x")
	} else if device.Parent != "" {
		kind = "npu-vf"
	}
	iommuGroup, err := strconv.Atoi(device.IOMMUGroup)
	if err != nil {
		iommuGroup = -1
	}
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
		"product":  text(device.Product()),
		"family":   text(device.Family()),
		"position": number(device.Position),

		// The names of the vendor's driver, so that its users' selectors keep working.
		"type":            text(kind),
		"productName":     text(device.Product()),
		"sid":             text(device.Serial),
		"uuid":            text(device.UUID),
		"pciDeviceID":     text(deviceID),
		"pciLinkSpeed":    text(device.LinkSpeed),
		"pciLinkWidth":    text(device.LinkWidth),
		"firmwareVersion": text(device.Firmware),
		"driverVersion":   text(device.DriverVersion),
		"vf":              {BoolValue: new(device.Parent != "")},
		"numVFs":          number(device.VFs),
		"partitionMode":   text(device.Partition()),
		"parentPCIBusID":  text(string(device.Parent)),
		"deviceNodeName":  text(device.Name),
		"iommuGroup":      number(iommuGroup),

		deviceattribute.StandardDeviceAttributePCIBusID: text(string(device.Address)),
		deviceattribute.StandardDeviceAttributePCIeRoot: text(device.Root),
	}
	for level, size := range npu.BlockSizes {
		attributes[resourceapi.QualifiedName("block"+strconv.Itoa(size))] = number(device.Blocks[level])
	}
	if device.NUMA != npu.NoNUMA {
		attributes[deviceattribute.StandardDeviceAttributeNUMANode] = number(device.NUMA)
		attributes[rbln.DranetNUMAAttribute] = number(device.NUMA)
	}
	return attributes
}

// text cuts a value to what Kubernetes accepts: one bad value would cost the whole slice.
func text(value string) resourceapi.DeviceAttribute {
	value = value[:min(len(value), resourceapi.DeviceAttributeMaxValueLength)]
	return resourceapi.DeviceAttribute{StringValue: ptr.To(strings.ToValidUTF8(value, ""))}
}

func number(value int) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{IntValue: ptr.To(int64(value))}
}
