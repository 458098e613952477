package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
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

// scanned is a snapshot with what it was read from, so that a change can be noticed cheaply.
type scanned struct {
	Snapshot
	outline   outline
	functions map[npu.Address]function
	entries   map[npu.Address]entry
	// links has the health of the functions that vfio-pci has.
	links map[npu.Address]linkState
	// layout has the devices and empty slots that the last agent knew.
	layout []npu.Device
	// hung lists the entries and PCI addresses that did not answer.
	hung []string
	// torn says that an entry went during the scan. Its successor may have the same name.
	torn bool
	// poll says that only rbln-smi knows the health of some device.
	poll bool
}

func (inv *Inventory) scan(ctx context.Context, last *scanned) (*scanned, error) {
	outline, err := inv.readOutline()
	if err != nil {
		return nil, err
	}
	next := &scanned{outline: outline, functions: map[npu.Address]function{}, entries: map[npu.Address]entry{}}
	next.Passthrough, next.layout = outline.passthrough, last.layout
	next.Driver, next.DriverError, next.DriverVersion = outline.driver, outline.driverError, outline.moduleVersion

	// Entries come first: if a name moves before "pools" is read, the entry's pulse shows it afterwards.
	entries := readAll(&inv.guard, outline.entries, func(path string) entry { return readEntry(inv.root, path) })
	functions := readAll(&inv.guard, outline.addresses, func(name string) function {
		if outline.passthrough {
			return readForVMs(inv.root, name)
		}
		return readFunction(inv.root, name)
	})
	for _, name := range outline.addresses {
		if f, answered := functions[name]; !answered {
			next.hung = append(next.hung, name)
		} else if f.isNPU {
			next.functions[f.device.Address] = f
		}
	}
	var bindings []string
	for _, path := range outline.entries {
		if e, answered := entries[path]; !answered {
			next.hung = append(next.hung, path)
		} else if e.gone {
			next.torn = true
		} else if e.name != "" {
			bindings = append(bindings, fmt.Sprint(e.name, e.pulse.address, e.pulse.inode))
		}
	}
	for address, f := range next.functions {
		if f.driver == host.Module && !outline.passthrough {
			bindings = append(bindings, string(address))
		}
	}

	var report smi.Report
	if next.SMIPaused = outline.paused; len(bindings) > 0 && next.DriverError == nil && !next.SMIPaused {
		bindings = append(bindings, fmt.Sprint(outline.driver, outline.moduleVersion))
		report, next.SMIError = inv.supplement.get(ctx, bindings, last.poll)
		next.SMIBroken = inv.supplement.broken()
	} else {
		inv.supplement.reset()
	}
	for _, path := range outline.entries { // accel comes last, and so wins
		if e := entries[path]; e.name != "" {
			if address := next.locate(e, report); address != "" {
				next.entries[address] = e
			}
		}
	}

	// While virtual functions are being made, they are on the bus before sriov_numvfs counts them.
	carried := map[npu.Address]int{}
	for _, f := range next.functions {
		carried[f.device.Parent]++
	}
	for _, address := range slices.Sorted(maps.Keys(next.functions)) {
		if f := next.functions[address]; f.vfs+carried[address] == 0 {
			if parent := f.device.Parent; parent != "" {
				f.device.VFs = max(next.functions[parent].vfs, carried[parent])
			}
			if outline.passthrough {
				next.Devices = append(next.Devices, describeForVMs(f, functions))
				next.Control = cmp.Or(next.Control, f.vfio.control)
			} else {
				next.Devices = append(next.Devices, inv.describe(f, next, last, report))
			}
		}
	}
	if next.Passthrough {
		inv.checkLinks(next, last)
	}
	next.rememberMissing(last)
	next.Incomplete = len(next.hung) > 0
	next.order()
	next.Bindings = map[npu.Address]Binding{}
	for _, device := range next.Devices {
		if e, described := next.entries[device.Address]; described {
			next.Bindings[device.Address] = Binding{Entry: e.path, Inode: e.pulse.inode, HasStatus: e.pulse.hasStatus}
		}
		if device.Name != "" {
			next.DriverVersion = cmp.Or(next.DriverVersion, device.DriverVersion)
		}
	}
	return next, nil
}

// locate finds the PCI function behind an entry, by the most direct source that the driver has.
func (s *scanned) locate(e entry, report smi.Report) npu.Address {
	if e.pulse.address != "" {
		return e.pulse.address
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

func (inv *Inventory) describe(f function, next, last *scanned, report smi.Report) npu.Device {
	device := f.device
	before, _ := last.Device(device.Address)
	told, _ := report.Device(device.Address)
	e, described := next.entries[device.Address]
	switch lastEntry := last.entries[device.Address]; {
	case f.driver != "" && f.driver != host.Module:
		device.Unbound, device.Problem = true, "it is bound to "+f.driver+", not to the rebellions driver"
	case slices.Contains(next.hung, lastEntry.path):
		next.entries[device.Address] = lastEntry
		device.Name, device.Node, device.Problem = before.Name, before.Node, problemHung
	case described:
		device.Name, device.Node, device.Problem = e.name, e.pulse.node, e.pulse.problem
	case f.driver == "":
		device.Unbound, device.Problem = true, problemUnbound
	case len(next.hung) > 0:
		device.Problem = problemHung
	case npu.IsDriverName(told.Name) && len(next.outline.entries) == 0:
		var err error
		device.Name = told.Name
		if device.Node, err = inv.root.Node(path.Join("/dev", told.Name)); err != nil {
			device.Problem = err.Error()
		}
	default:
		device.Problem = "the driver has not brought it up: see the kernel log"
	}
	if device.Name != "" && device.Problem != problemHung && !e.pulse.hasStatus {
		next.poll = true
		if told.Status != "" && told.Status != "normal" {
			device.Problem = cmp.Or(device.Problem, fmt.Sprintf("rbln-smi reports the status %.20q", told.Status))
		}
	}
	fill(&device, npu.Device{
		CardName: e.cardName, Serial: e.serial, UUID: e.uuid, Firmware: e.firmware, Memory: e.memory,
		DriverVersion: cmp.Or(e.driverVersion, next.outline.moduleVersion),
	})
	fill(&device, npu.Device{
		CardName: told.CardName, Serial: told.Serial, UUID: told.UUID, Firmware: told.Firmware, Memory: told.Memory,
		DriverVersion: report.DriverVersion, LinkSpeed: linkSpeed(told.LinkSpeed), LinkWidth: linkWidth(told.LinkWidth),
	})
	if before.DeviceID == device.DeviceID {
		fill(&device, before)
	}
	return device
}

// rememberMissing keeps a device that has stopped answering or left the bus, as a fault to
// report and so that the others keep their positions.
func (s *scanned) rememberMissing(last *scanned) {
	for _, device := range last.Devices {
		if _, present := s.functions[device.Address]; present {
			continue
		}
		if slices.Contains(s.hung, string(device.Address)) {
			device.Problem = problemHung
		} else if device.Parent != "" && s.functions[device.Parent].isNPU && s.functions[device.Parent].vfs != device.VFs {
			continue // its chip has been divided anew
		} else {
			device.Name, device.Node, device.Unbound, device.Problem = "", npu.Node{}, false, problemVanished
		}
		if device.VFIO != s.Passthrough {
			device.Name, device.Node, device.IOMMUGroup = "", npu.Node{}, ""
		}
		// One that does not answer must not be written to.
		device.VFIO, device.Obstacle, device.Unbound = s.Passthrough, "", device.Unbound && !s.Passthrough
		s.Devices = append(s.Devices, device)
	}
}
