package inventory

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// describe builds the device for containers from its PCI function. Each attribute comes from the first source that
// has it: sysfs, then rbln-smi, then the last scan.
func (inv *Inventory) describe(f pciFunction, next, last *scanResult, report smi.Report) npu.Device {
	device := f.device
	before, _ := last.Device(device.Address)
	fromSMI, _ := report.Device(device.Address)
	e, described := next.entries[device.Address]
	lastEntry := last.entries[device.Address]
	switch {
	case f.driver != "" && f.driver != host.Module:
		device.Unbound, device.Problem = true, "it is bound to "+f.driver+", not to the rebellions driver"
	case slices.Contains(next.hung, lastEntry.path):
		next.entries[device.Address] = lastEntry
		device.Name, device.Node, device.Problem = before.Name, before.Node, problemHung
	case described:
		device.Name, device.Node, device.Problem = e.name, e.state.node, e.state.problem
	case f.driver == "":
		device.Unbound, device.Problem = true, problemUnbound
	case len(next.hung) > 0:
		device.Problem = problemHung
	case npu.IsDriverName(fromSMI.Name) && len(next.listing.entries) == 0:
		var err error
		device.Name = fromSMI.Name
		device.Node, err = inv.root.DeviceNode(path.Join("/dev", fromSMI.Name))
		if err != nil {
			device.Problem = err.Error()
		}
	default:
		device.Problem = "the driver has not brought it up: see the kernel log"
	}
	if device.Name != "" && device.Problem != problemHung && !e.state.hasStatus {
		next.healthFromSMI = true
		if fromSMI.Status != "" && fromSMI.Status != "normal" {
			device.Problem = cmp.Or(device.Problem, fmt.Sprintf("rbln-smi reports the status %.20q", fromSMI.Status))
		}
	}
	fillEmptyFields(&device, npu.Device{
		CardName: e.cardName, Serial: e.serial, UUID: e.uuid, Firmware: e.firmware, Memory: e.memory,
		DriverVersion: cmp.Or(e.driverVersion, next.listing.moduleVersion),
	})
	fillEmptyFields(&device, npu.Device{
		CardName: fromSMI.CardName, Serial: fromSMI.Serial, UUID: fromSMI.UUID,
		Firmware: fromSMI.Firmware, Memory: fromSMI.Memory, DriverVersion: report.DriverVersion,
		LinkSpeed: linkSpeed(fromSMI.LinkSpeed), LinkWidth: linkWidth(fromSMI.LinkWidth),
	})
	if before.DeviceID == device.DeviceID {
		fillEmptyFields(&device, before)
	}
	return device
}

// rememberMissing keeps a device that has stopped answering or left the bus, as a fault to
// report and so that the others keep their positions.
func (s *scanResult) rememberMissing(last *scanResult) {
	for _, device := range last.Devices {
		if _, present := s.functions[device.Address]; present {
			continue
		}
		parent := s.functions[device.Parent]
		repartitioned := device.Parent != "" && parent.isNPU && parent.vfs != device.VFs
		switch {
		case slices.Contains(s.hung, string(device.Address)):
			device.Problem = problemHung
		case repartitioned:
			// The chip has another number of virtual functions now, so this one was removed on purpose.
			continue
		default:
			device.Name, device.Node, device.Unbound, device.Problem = "", npu.DeviceNode{}, false, problemVanished
		}
		if device.VFIO != s.Passthrough {
			device.Name, device.Node, device.IOMMUGroup = "", npu.DeviceNode{}, ""
		}
		device.VFIO, device.Obstacle = s.Passthrough, ""
		if s.Passthrough {
			// An unbound device would be bound to vfio-pci, and that write would hang on a device that does not answer.
			device.Unbound = false
		}
		s.Devices = append(s.Devices, device)
	}
}

// fillEmptyFields copies into device the descriptive fields that it does not have yet.
func fillEmptyFields(device *npu.Device, from npu.Device) {
	for field, value := range map[*string]string{
		&device.CardName: from.CardName, &device.Serial: from.Serial, &device.UUID: from.UUID,
		&device.Firmware: from.Firmware, &device.DriverVersion: from.DriverVersion,
		&device.LinkSpeed: from.LinkSpeed, &device.LinkWidth: from.LinkWidth,
	} {
		if *field == "" {
			*field = value
		}
	}
	if device.Memory == 0 {
		device.Memory = from.Memory
	}
}
