package inventory

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// unchanged is the periodic check. It reports whether a full scan would find what the last one found.
func (inv *Inventory) unchanged(last *scanResult) bool {
	listing, err := inv.readBusListing()
	if err != nil || !reflect.DeepEqual(listing, last.listing) {
		return false
	}
	lastWasIncomplete := len(last.hung) > 0 || last.entryVanished
	if lastWasIncomplete || inv.smiCache.stale(last.healthFromSMI) {
		return false
	}
	return inv.devicesUnchanged(last, last.addresses())
}

func (s *scanResult) addresses() []npu.Address {
	addresses := make([]npu.Address, len(s.Devices))
	for i, device := range s.Devices {
		addresses[i] = device.Address
	}
	return addresses
}

// devicesUnchanged reports whether the devices are bound, named and healthy as they were at the last scan.
func (inv *Inventory) devicesUnchanged(last *scanResult, addresses npu.Set) bool {
	if last.Passthrough && !inv.linksUnchanged(last, addresses) {
		return false
	}
	keys, owners := make([]string, 0, len(addresses)), make(map[string]npu.Address, len(addresses))
	for _, address := range addresses {
		key := last.entries[address].path
		if key == "" {
			key = string(address)
		}
		keys = append(keys, key)
		owners[key] = address
	}
	same := host.ReadAll(&inv.hangs, keys, func(key string) bool { return inv.deviceUnchanged(last, owners[key]) })
	for _, key := range keys {
		if _, answered := same[key]; !answered {
			// The scan that follows would otherwise wait just as long for the same device's PCI directory.
			inv.hangs.AssumeHung(string(owners[key]))
		}
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return !same[key] })
}

// deviceUnchanged compares one device with the last scan. It takes about a dozen system calls, and it blocks if
// the device hangs.
func (inv *Inventory) deviceUnchanged(last *scanResult, address npu.Address) bool {
	f, e := last.functions[address], last.entries[address]
	wasOnBus := f.dir != ""
	if wasOnBus && host.LinkName(f.dir, "driver") != f.driver {
		return false
	}
	if last.Passthrough {
		return !wasOnBus || readVFIO(inv.root, f) == f.vfio
	}
	return e.name == "" || e.readHealthState(inv.root) == e.state
}

// busListing names the PCI functions, class entries and driver on the host, without the details of any device.
type busListing struct {
	addresses, entries []string
	paused             bool
	passthrough        bool
	moduleVersion      string
	driver             host.Driver
	driverError        error
}

func (inv *Inventory) readBusListing() (busListing, error) {
	addresses, err := inv.root.List(host.PCIDevices)
	// A machine may have no PCI bus, but a host root without /sys/bus is a wrong mount and not an empty node.
	if err != nil {
		hasNoPCIBus := !inv.root.Exists(host.PCIDevices) && inv.root.Exists("/sys/bus")
		if !hasNoPCIBus {
			advice := fmt.Errorf("no sysfs below %s: HOST_ROOT (--host-root) must be where the host's / is mounted",
				inv.root)
			return busListing{}, errors.Join(advice, err)
		}
	}
	if inv.passthrough.Load() {
		return busListing{passthrough: true, addresses: addresses}, nil
	}
	o := busListing{paused: inv.paused.Load(), addresses: addresses, entries: inv.root.ClassEntries()}
	o.moduleVersion, _ = inv.root.Text(host.ModuleDir + "/version")
	o.driver, o.driverError = inv.root.Driver()
	return o, nil
}
