package nodestate

import (
	"cmp"
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/npu"
)

// maxDevices is what one ResourceSlice holds: four times the largest server.
const maxDevices = 128

// DeviceStatus is a device, with all that stands between it and a new pod.
// Its Problem is that of the Verdict, which lasts through the hold-down, and not that of the last scan.
type DeviceStatus struct {
	npu.Device
	Verdict health.Verdict
	// Held says that a record in the ledger has the device.
	Held bool
	// Withheld says why a device that may be healthy is kept from the scheduler.
	Withheld string
	// OutOfService says that the node's out-of-service list names the device.
	OutOfService bool
	// Label is the device's name in metrics.
	Label string
	// adopted says that its holder knows it by the vendor's name, so the scheduler would think it free.
	adopted bool
}

func (s *State) assessDevices() {
	var recorded, adopted npu.Set
	for _, holder := range s.Holders {
		if holder.ID != "" {
			recorded = recorded.Union(holder.ExclusiveDevices())
		}
		if holder.Adopted() {
			adopted = adopted.Union(holder.ExclusiveDevices())
		}
	}
	withheld := s.findWithheldDevices(recorded)
	for _, device := range s.Snapshot.Devices[:min(len(s.Snapshot.Devices), maxDevices)] {
		address := device.Address
		d := DeviceStatus{Device: device, Verdict: s.Verdicts[address], Held: recorded.Has(address), adopted: adopted.Has(address)}
		d.Problem, d.OutOfService = d.Verdict.Problem, s.outOfService.Has(address)
		if d.Problem == "" && s.LibrariesError != nil {
			d.Problem = "the driver's files are missing"
		}
		d.Withheld = cmp.Or(withheld[address], s.MissingVF(address))
		if d.Withheld == "" && !d.Held {
			d.Withheld = s.whyNoNewHolder()
		}
		if d.Withheld == "" && s.RuntimeError != nil && s.ActiveAPI != v1alpha1.APIDevicePlugin {
			d.Withheld = "the CDI check has not passed"
		}
		s.Devices = append(s.Devices, d)
	}
}

// findWithheldDevices returns the reasons that concern single devices. A later reason replaces an earlier one.
func (s *State) findWithheldDevices(recorded npu.Set) map[npu.Address]string {
	withheld := map[npu.Address]string{}
	withhold := func(addresses npu.Set, reason string) {
		for _, address := range addresses {
			withheld[address] = reason
		}
	}
	for _, holder := range s.Holders {
		if holder.ID == "" {
			withhold(holder.ExclusiveDevices(), "in use by "+holder.String())
		}
	}
	for _, holder := range s.Holders {
		withhold(holder.Grouped().Without(recorded), "still in the RSD group of "+holder.String())
	}
	withhold(s.Workload.Faulty, "it was faulty when the node changed to virtual machines: repair it, and reboot the node")

	var withSerials []npu.Device
	for _, device := range s.Snapshot.Devices {
		withSerials = append(withSerials, s.withSerial(device))
	}
	s.outOfService, s.annotationError = health.OutOfService(s.Spec.OutOfService, withSerials)
	withhold(s.outOfService, "taken out of service by the annotation "+v1alpha1.OutOfServiceAnnotation)
	return withheld
}

// withSerial gives its last known serial to a device that cannot tell one, because it is under vfio-pci or has not come up.
func (s *State) withSerial(device npu.Device) npu.Device {
	device.Serial = cmp.Or(device.Serial, s.Workload.Serials[device.Address], s.Snapshot.FormerSerials[device.Address])
	return device
}

// WithDrainedSerial is withSerial for a device that is out of service, so that everyone sees which entry names it. Another
// device gets no serial, since its card may have been replaced.
func (s *State) WithDrainedSerial(device npu.Device) npu.Device {
	if s.outOfService.Has(device.Address) {
		return s.withSerial(device)
	}
	return device
}

// whyNoNewHolder says why the node can go on serving its holders but cannot take another, or returns nothing.
func (s *State) whyNoNewHolder() string {
	// Without the driver's files every device has a Problem, which says more than these two would.
	hasLibraries := s.LibrariesError == nil
	switch {
	case hasLibraries && s.Snapshot.Driver.Orphaned:
		return "the driver pod is down"
	case hasLibraries && s.Snapshot.SMIBroken:
		return "rbln-smi keeps failing, so no RSD group can be made"
	case s.StateDirError != nil:
		return "the state directory cannot be written"
	}
	return ""
}

// MissingVF says why a chip that shows as whole must not be used so, or returns nothing. A reboot removes a chip's
// virtual functions. If the chip were then used whole, the holder of a function could never start again.
func (s *State) MissingVF(chip npu.Address) string {
	var missing []npu.Address
	for vf, parent := range s.HeldVFs {
		if parent == chip {
			missing = append(missing, vf)
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("its virtual function %s has a holder and is missing: make the functions again, or end the holder", slices.Min(missing).Name())
}

// labelDevices names the devices for their series. A device that has lost its rblnN keeps that label until another
// device takes it, so that its series goes on and shows the fault.
func (s *State) labelDevices(last *State) {
	before, taken := map[npu.Address]string{}, map[string]bool{"": true}
	for _, device := range last.Devices {
		before[device.Address] = device.Label
	}
	for _, candidate := range []func(*DeviceStatus) string{
		func(d *DeviceStatus) string { return d.Name },
		func(d *DeviceStatus) string { return before[d.Address] },
		func(d *DeviceStatus) string { return d.Address.Name() },
	} {
		for i := range s.Devices {
			if d := &s.Devices[i]; d.Label == "" && !taken[candidate(d)] {
				d.Label = candidate(d)
				taken[d.Label] = true
			}
		}
	}
}

// AllDevices returns the Devices, whether or not they are offered.
func (s *State) AllDevices() []npu.Device {
	var devices []npu.Device
	for _, device := range s.Devices {
		devices = append(devices, device.Device)
	}
	return devices
}

// Addresses returns the addresses of all the node's NPUs.
func (s *State) Addresses() npu.Set {
	addresses := make([]npu.Address, len(s.Snapshot.Devices))
	for i, device := range s.Snapshot.Devices {
		addresses[i] = device.Address
	}
	return npu.NewSet(addresses...)
}
