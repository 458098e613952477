package health

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// OutOfService returns the devices that the list names: by device name, by PCI address or, for a
// whole card, by serial number. Entries that name none are in the error, and the others still count.
func OutOfService(list string, devices []npu.Device) (npu.Set, error) {
	var named []npu.Address
	var unknown []string
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;\"'[]\ufeff", r) }
	for _, entry := range strings.FieldsFunc(list, isSeparator) {
		before := len(named)
		for _, device := range devices {
			// lspci leaves out the domain, and a serial that YAML took for a number has lost its zeros.
			names := []string{
				device.Address.Name(), string(device.Address), strings.TrimPrefix(string(device.Address), "0000:"),
				device.Card(), strings.TrimLeft(device.Card(), "0"),
			}
			if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, entry) }) {
				named = append(named, device.Address)
			}
		}
		if len(named) == before {
			unknown = append(unknown, entry)
		}
	}
	if len(unknown) > 0 {
		return npu.NewSet(named...), fmt.Errorf("the annotation %s has %.80q, which is no NPU of this node: "+
			"use a name such as npu-0000-05-00-0, a PCI address or a card's serial number, since rblnN names move",
			v1alpha1.OutOfServiceAnnotation, strings.Join(unknown, ", "))
	}
	return npu.NewSet(named...), nil
}
