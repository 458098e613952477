package inventory

import (
	"fmt"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/npu"
)

// DriverLoaded reports whether the rebellions module is loaded.
func (s Snapshot) DriverLoaded() bool {
	return s.DriverVersion != "" || slices.ContainsFunc(s.Devices, func(d npu.Device) bool { return d.Name != "" })
}

// DeviceNodes returns the device nodes of those of the addresses that have one.
func (s Snapshot) DeviceNodes(addresses npu.Set) []npu.DeviceNode {
	var nodes []npu.DeviceNode
	for _, device := range s.Devices {
		if addresses.Has(device.Address) && device.Node.Path != "" {
			nodes = append(nodes, device.Node)
		}
	}
	return nodes
}

// Fingerprint changes whenever RSD groups may have been lost: on a reload of the module, a rebind or a removal.
func (s Snapshot) Fingerprint() string {
	var text strings.Builder
	fmt.Fprint(&text, s.Driver, s.DriverVersion, s.Bindings, s.SMIPaused, s.Passthrough)
	for _, device := range s.Devices {
		fmt.Fprint(&text, device.Address, device.Node, device.Problem == "")
	}
	return text.String()
}
