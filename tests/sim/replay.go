package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// captured is a file of `rbln-node preflight --capture`.
type captured struct {
	Version       int
	DriverVersion string
	Functions     []struct {
		Address, Root, Parent string
		Bridges               []string
		Attributes            map[string]string
	}
	Entries []struct {
		Path       string
		Linked     bool
		Attributes map[string]string
	}
	SMI map[string]string
}

type listedDevice struct {
	NPU             json.RawMessage
	Name, SID, UUID string
	PCI             struct {
		BusID string `json:"bus_id"`
		Dev   json.RawMessage
	}
	Memory struct{ Total json.RawMessage }
}

// FromCapture returns a machine with a captured server's chips, topology, sysfs layout and dialect
// of rbln-smi. It boots as that server would, healthy and without groups.
func FromCapture(data []byte) (Spec, error) {
	var c captured
	var listing struct{ Devices []listedDevice }
	if err := json.Unmarshal(data, &c); err != nil || c.Version != 1 {
		return Spec{}, fmt.Errorf("this is no capture of version 1: %w", cmp.Or(err, fmt.Errorf("it has version %d", c.Version)))
	}
	if err := json.Unmarshal([]byte(c.SMI["-g -j"]), &listing); err != nil {
		return Spec{}, fmt.Errorf("the capture has no usable output of rbln-smi -g -j: %w", err)
	}
	s := machine(c.DriverVersion)
	s.SMI.PCISelectors = strings.Contains(strings.ToLower(strings.Join(strings.Fields(c.SMI["group --help"]), " ")), "pci address")
	for _, f := range c.Functions {
		i := slices.IndexFunc(listing.Devices, func(d listedDevice) bool { return strings.EqualFold(d.PCI.BusID, f.Address) })
		if i < 0 || f.Parent != "" {
			return Spec{}, fmt.Errorf("%s is a virtual function, or rbln-smi does not list it: take it out of the capture", f.Address)
		}
		told, hex := listing.Devices[i], func(name string) string { return strings.TrimPrefix(f.Attributes[name], "0x") }
		numa, err := strconv.Atoi(f.Attributes["numa_node"])
		if err != nil {
			numa = -1
		}
		memory, _ := strconv.ParseInt(strings.Trim(string(told.Memory.Total), `"`), 10, 64) // it may be N/A
		s.Chips = append(s.Chips, Chip{Product: told.Name, Serial: told.SID, UUID: told.UUID, Memory: memory, Function: Function{
			Address: f.Address, Root: f.Root, Bridges: f.Bridges, Vendor: hex("vendor"), DeviceID: hex("device"), Class: hex("class"), NUMA: numa,
		}})
		s.Foreign = slices.DeleteFunc(s.Foreign, func(other Function) bool {
			return other.Address == f.Address || slices.Contains(f.Bridges, other.Address)
		})
		if strings.HasPrefix(string(told.NPU), `"`) {
			s.SMI.Scalars = ScalarsStrings
		} else if !strings.HasPrefix(string(told.PCI.Dev), `"`) {
			s.SMI.Scalars = ScalarsNumbers
		}
	}
	slices.SortFunc(s.Chips, func(a, b Chip) int { return cmp.Compare(a.Address, b.Address) })
	c.layOut(&s)
	return s, s.Validate()
}

func (c captured) layOut(s *Spec) {
	var own, accel, bare, linked bool
	has := map[string]bool{}
	for _, e := range c.Entries {
		switch _, named := e.Attributes["name"]; {
		case strings.HasPrefix(e.Path, "/sys/class/rebellions/"):
			own = true
		case named:
			accel = true
		default:
			bare = true
			continue
		}
		linked = linked || e.Linked
		for name := range e.Attributes {
			has[name] = true
		}
	}
	switch {
	case own && accel:
		s.Layout = LayoutBoth
	case accel:
		s.Layout = LayoutAccel
	case bare:
		s.Layout = LayoutBareAccel
	}
	if len(c.Functions) > 0 {
		_, has["pools"] = c.Functions[0].Attributes["pools"]
	}
	s.NoDeviceLink, s.NoPCIAddr = !linked, !has["pci_addr"]
	for _, name := range []string{"status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver", "dram_total", "dev", "uevent", "pools"} {
		if !has[name] {
			s.OmitAttributes = append(s.OmitAttributes, name)
		}
	}
}
