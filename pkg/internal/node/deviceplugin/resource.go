package deviceplugin

import "rbln-npu-operator/pkg/internal/npu"

// DefaultResource names the extended resource that a device is offered as with the chart's defaults.
func DefaultResource(device npu.Device) string {
	return (&Plugin{Config: Config{GenericName: true}}).resourceOf(device)
}
