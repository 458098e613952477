package sim

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

type product struct {
	name   string
	chips  int
	memory int64
}

const (
	atomMemory  = 16877879296
	rebelMemory = 150323855360
)

// products assumes one chip, and the family's memory, where those are not published.
var products = map[string]product{
	"1020": {"RBLN-CA02", 1, atomMemory},
	"1120": {"RBLN-CA12", 1, atomMemory},
	"1150": {"RBLN-CA15", 1, atomMemory},
	"1220": {"RBLN-CA22", 1, atomMemory},
	"1250": {"RBLN-CA25", 4, atomMemory},
	"2030": {"RBLN-CR03", 1, rebelMemory},
	"2130": {"RBLN-CR13", 1, rebelMemory},
}

// UnknownProduct is the name that the driver gives a device ID which is in no table.
const UnknownProduct = "RBLN-CX99"

// CA25x8 is a real two-socket server with eight RBLN-CA25 cards of four chips each.
func CA25x8() Spec {
	s := machine("3.2.2")
	for i, first := range []int{0x05, 0x46, 0x85, 0xc5} {
		addSwitch(&s, "1250", slot{rootBus: first &^ 0xf, port: 1, numa: i / 2}, first, first+7)
	}
	return s
}

// CA22x8 is a real two-socket server with eight RBLN-CA22 cards.
func CA22x8() Spec {
	s := machine("3.0.0")
	for i, first := range []int{0x03, 0x63, 0x83, 0xe3} {
		addSwitch(&s, "1220", slot{rootBus: first &^ 0xf, port: 1, numa: i / 2}, first, first+1)
	}
	return s
}

// CR13x4 is a real server with four RBLN-CR13 cards on one NUMA node.
func CR13x4() Spec {
	s := machine("3.5.1")
	addSwitch(&s, "2130", slot{rootBus: 0xf0, port: 1}, 0xf3, 0xf4)
	addSwitch(&s, "2130", slot{rootBus: 0xf0, port: 3}, 0xfd, 0xfe)
	return s
}

// Cards is an invented server with n cards of a PCI device ID, such as "1220"
// or "0x1220". A switch takes four single-chip cards or two CA25; the later
// half of the switches is on NUMA node 1.
func Cards(deviceID string, n int) Spec {
	id := strings.TrimPrefix(strings.ToLower(deviceID), "0x")
	perSwitch, first, stride := 4, 3, 1
	if products[id].chips > 1 {
		perSwitch, first, stride = 2, 5, 7
	}
	s := machine("3.2.2")
	switches := (n + perSwitch - 1) / perSwitch
	for i := range switches {
		at := slot{domain: i / 16, rootBus: i % 16 * 16, port: 1, numa: 2 * i / switches}
		var buses []int
		for card := range min(perSwitch, n-i*perSwitch) {
			buses = append(buses, at.rootBus+first+card*stride)
		}
		addSwitch(&s, id, at, buses...)
	}
	return s
}

func machine(driverVersion string) Spec {
	const root = "pci0000:00"
	return Spec{DriverVersion: driverVersion, Foreign: []Function{
		{Address: "0000:00:00.0", Root: root, Vendor: "1022", DeviceID: "14a4", Class: "060000"},
		{Address: "0000:00:10.0", Root: root, Vendor: "15b3", DeviceID: "1021", Class: "020000"},
		// Neither the class nor the vendor alone makes an NPU.
		{Address: "0000:00:11.0", Root: root, Vendor: "1da3", DeviceID: "1020", Class: "120000"},
		{Address: "0000:00:12.0", Root: root, Vendor: "1eff", DeviceID: "0001", Class: "088000"},
	}}
}

// slot is a root port.
type slot struct{ domain, rootBus, port, numa int }

// addSwitch adds a PCIe switch with a card at each bus, which is that of the card's first chip.
func addSwitch(s *Spec, id string, at slot, buses ...int) {
	p, known := products[id]
	if !known {
		p = product{UnknownProduct, 1, 32 << 30}
	}
	address := func(bus, device, function int) string {
		return fmt.Sprintf("%04x:%02x:%02x.%d", at.domain, bus, device, function)
	}
	up := buses[0] - 2
	if p.chips > 1 {
		up -= 2 // the card's own switch takes two buses
	}
	for card, bus := range buses {
		serial := fmt.Sprintf("000000%s%02d%04d", strings.Map(decimal, id), at.domain, bus)
		for i := range p.chips {
			c := Chip{Product: p.name, Serial: serial, Memory: p.memory, Function: Function{
				Address: address(bus+i, 0, 0),
				Root:    fmt.Sprintf("pci%04x:%02x", at.domain, at.rootBus),
				Bridges: []string{address(at.rootBus, at.port, 1), address(up, 0, 0), address(up+1, card, 0)},
				Vendor:  "1eff", DeviceID: id, Class: "120000", NUMA: at.numa,
			}}
			switch {
			case p.chips > 1:
				c.Bridges = append(c.Bridges, address(bus-2, 0, 0), address(bus-1, i, 0))
				c.Location = i + 1
			case strings.HasPrefix(p.name, "RBLN-CA"):
				c.Location = 5
			}
			sum := sha256.Sum256([]byte(id + c.Address))
			c.UUID = fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
			s.Chips = append(s.Chips, c)
		}
	}
}

// decimal keeps a serial to digits.
func decimal(r rune) rune { return min(r, '9') }
