package health

import (
	"fmt"
	"strings"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/npu"
)

// OutOfService returns the devices that the list names: by device name, by PCI address or, for a
// whole card, by serial number. Entries that name none are in the error, and the others still count.
func OutOfService(list string, devices []npu.Device) (npu.Set, error) {
	var named []npu.Address
	var unknown []string
	for _, entry := range maintenance.Parse(list) {
		before := len(named)
		for _, device := range devices {
			if entry.Names(device.Address, device.Card()) {
				named = append(named, device.Address)
			}
		}
		if len(named) == before && !entry.IsWholeNode() {
			unknown = append(unknown, entry.Target)
		}
	}
	if len(unknown) > 0 {
		return npu.NewSet(named...), fmt.Errorf("the annotation %s has %.80q, which is no NPU of this node: "+
			"use a name such as npu-0000-05-00-0, a PCI address or a card's serial number, since rblnN names move",
			v1alpha1.OutOfServiceAnnotation, strings.Join(unknown, ", "))
	}
	return npu.NewSet(named...), nil
}
