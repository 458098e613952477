package npu

import "strings"

// The PCI identity that every NPU function has, as sysfs prints it.
const (
	VendorID    = "0x1eff"
	ClassPrefix = "0x1200" // processing accelerator
)

// products maps the PCI device IDs of physical and virtual functions to card names.
var products = map[string]string{
	"0x1020": "RBLN-CA02", "0x1021": "RBLN-CA02",
	"0x1120": "RBLN-CA12", "0x1121": "RBLN-CA12",
	"0x1150": "RBLN-CA15",
	"0x1220": "RBLN-CA22", "0x1221": "RBLN-CA22",
	"0x1250": "RBLN-CA25", "0x1251": "RBLN-CA25",
	"0x2030": "RBLN-CR03", "0x2031": "RBLN-CR03",
	"0x2130": "RBLN-CR13", "0x2131": "RBLN-CR13",
}

// Product is the card's name. A known device ID decides, so that the name is the same with
// and without a driver; any other takes the name that its driver gives.
func (d Device) Product() string {
	if product, known := products[d.DeviceID]; known {
		return product
	}
	if d.CardName != "" {
		return d.CardName
	}
	return "RBLN-" + strings.TrimPrefix(d.DeviceID, "0x")
}

// Family is atom, rebel100, or empty for a product of neither.
func (d Device) Family() string {
	product := strings.ToUpper(d.Product())
	switch {
	case strings.HasPrefix(product, "RBLN-CA"):
		return "atom"
	case strings.HasPrefix(product, "RBLN-CR"):
		return "rebel100"
	}
	return ""
}

// NeedsGroup reports whether the device is used through an RSD group, as all but the CA02 are.
func (d Device) NeedsGroup() bool { return d.Product() != "RBLN-CA02" }
