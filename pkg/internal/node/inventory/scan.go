package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	problemHung     = "it does not answer: reads of its sysfs files hang"
	problemVanished = "it has left the PCI bus"
	problemUnbound  = "it is not bound to the rebellions driver: load the kernel module"
)

// scanResult is a snapshot together with the raw readings behind it, which the periodic check compares against.
type scanResult struct {
	Snapshot
	listing   busListing
	functions map[npu.Address]pciFunction
	entries   map[npu.Address]classEntry
	// links has the health of the functions that vfio-pci has.
	links map[npu.Address]linkState
	// layout has the devices and empty slots that the last agent knew.
	layout []npu.Device
	// hung lists the entries and PCI addresses that did not answer.
	hung []string
	// entryVanished says that a class entry disappeared during the scan. The next entry may have the same name, so
	// the bus listing alone would not show the change.
	entryVanished bool
	// healthFromSMI says that sysfs lacks the health of some device, so rbln-smi has to be polled for it.
	healthFromSMI bool
}

// scan reads all the hardware. It uses the last result to keep describing devices that no longer answer.
func (inv *Inventory) scan(ctx context.Context, last *scanResult) (*scanResult, error) {
	listing, err := inv.readBusListing()
	if err != nil {
		return nil, err
	}
	next := &scanResult{
		Snapshot: Snapshot{
			Passthrough:   listing.passthrough,
			Driver:        listing.driver,
			DriverError:   listing.driverError,
			DriverVersion: listing.moduleVersion,
			SMIPaused:     listing.paused,
		},
		listing:   listing,
		layout:    last.layout,
		functions: map[npu.Address]pciFunction{},
		entries:   map[npu.Address]classEntry{},
	}

	// The class entries are read before the PCI functions. If a name moves to another device before "pools" is
	// read, the entry's health state is then out of date, and the next periodic check notices.
	entries := host.ReadAll(&inv.hangs, listing.entries, func(path string) classEntry {
		return readClassEntry(inv.root, path)
	})
	functions := host.ReadAll(&inv.hangs, listing.addresses, func(name string) pciFunction {
		if listing.passthrough {
			return readForVMs(inv.root, name)
		}
		return readPCIFunction(inv.root, name)
	})
	next.addFunctions(functions)
	report := inv.querySMI(ctx, next, entries, last.healthFromSMI)
	next.addEntries(entries, report)

	for _, f := range next.computeFunctions() {
		if next.Passthrough {
			next.Devices = append(next.Devices, describeForVMs(f, functions))
			next.Control = cmp.Or(next.Control, f.vfio.control)
		} else {
			next.Devices = append(next.Devices, inv.describe(f, next, last, report))
		}
	}
	if next.Passthrough {
		inv.checkLinks(next, last)
	}
	next.rememberMissing(last)
	next.Incomplete = len(next.hung) > 0
	next.order()
	next.FormerSerials = next.formerSerials()
	next.Bindings = map[npu.Address]Binding{}
	for _, device := range next.Devices {
		if e, described := next.entries[device.Address]; described {
			next.Bindings[device.Address] = Binding{Entry: e.path, Inode: e.state.inode, HasStatus: e.state.hasStatus}
		}
		if device.Name != "" {
			next.DriverVersion = cmp.Or(next.DriverVersion, device.DriverVersion)
		}
	}
	return next, nil
}

// addFunctions keeps the PCI functions that are NPUs, and records the addresses that did not answer.
func (s *scanResult) addFunctions(functions map[string]pciFunction) {
	for _, name := range s.listing.addresses {
		f, answered := functions[name]
		switch {
		case !answered:
			s.hung = append(s.hung, name)
		case f.isNPU:
			s.functions[f.device.Address] = f
		}
	}
}

// querySMI returns what rbln-smi says about the devices, and sets the snapshot's SMIError and SMIBroken. The
// report is empty if no device is bound, the driver's files are missing or the use of rbln-smi is paused.
func (inv *Inventory) querySMI(
	ctx context.Context, next *scanResult, entries map[string]classEntry, healthFromSMI bool,
) smi.Report {
	var bindings []string
	for _, e := range entries {
		if e.name != "" {
			bindings = append(bindings, fmt.Sprint(e.name, e.state.address, e.state.inode))
		}
	}
	for address, f := range next.functions {
		if f.driver == host.Module && !next.Passthrough {
			bindings = append(bindings, string(address))
		}
	}
	if len(bindings) == 0 || next.DriverError != nil || next.SMIPaused {
		inv.smiCache.reset()
		return smi.Report{}
	}
	bindings = append(bindings, fmt.Sprint(next.listing.driver, next.listing.moduleVersion))
	report, err := inv.smiCache.get(ctx, bindings, healthFromSMI)
	next.SMIError = err
	next.SMIBroken = inv.smiCache.broken()
	return report
}

// addEntries files each class entry under its PCI address, and records the entries that hung or disappeared.
// The accel class is listed last, so its entry wins for a device that is in both classes.
func (s *scanResult) addEntries(entries map[string]classEntry, report smi.Report) {
	for _, path := range s.listing.entries {
		e, answered := entries[path]
		switch {
		case !answered:
			s.hung = append(s.hung, path)
		case e.gone:
			s.entryVanished = true
		case e.name != "":
			if address := s.locate(e, report); address != "" {
				s.entries[address] = e
			}
		}
	}
}

// computeFunctions returns, in address order, the functions that can run work. A chip that is divided into
// virtual functions cannot run work itself.
func (s *scanResult) computeFunctions() []pciFunction {
	// New virtual functions are on the bus before sriov_numvfs counts them, so both counts are needed.
	children := map[npu.Address]int{}
	for _, f := range s.functions {
		children[f.device.Parent]++
	}
	var functions []pciFunction
	for _, address := range slices.Sorted(maps.Keys(s.functions)) {
		f := s.functions[address]
		if f.vfs+children[address] != 0 {
			continue
		}
		if parent := f.device.Parent; parent != "" {
			f.device.VFs = max(s.functions[parent].vfs, children[parent])
		}
		functions = append(functions, f)
	}
	return functions
}

// locate finds the PCI function behind an entry, by the most direct source that the driver has.
func (s *scanResult) locate(e classEntry, report smi.Report) npu.Address {
	if e.state.address != "" {
		return e.state.address
	}
	for address, f := range s.functions {
		if f.poolName == e.name {
			return address
		}
	}
	for _, device := range report.Devices {
		if device.Name == e.name {
			return device.Address
		}
	}
	return ""
}
