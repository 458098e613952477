package sim

import "rbln-npu-operator/tests/sim/internal/kernel"

// SetLinkDown makes an NPU's configuration space read all ones, as after a lost link, or ends that.
// The NPU stays on the bus and with its driver.
func (h *Host) SetLinkDown(address string, down bool) error {
	return h.change(address, func(_ *kernel.State, d *kernel.Device) error {
		d.Link.Down = down
		return nil
	})
}

// AddFatalError counts a fatal PCIe error in an NPU's aer_dev_fatal.
func (h *Host) AddFatalError(address string) error {
	return h.change(address, func(_ *kernel.State, d *kernel.Device) error {
		d.Link.FatalErrors++
		return nil
	})
}

// GiveVFIOTheIDs acts as a write of the NPUs' IDs to new_id of vfio-pci, while every NPU has a driver.
func (h *Host) GiveVFIOTheIDs() error {
	return h.kernel.Update(func(s *kernel.State) error {
		s.VFIOHasIDs = true
		return nil
	})
}

// DisableVFAutoprobe acts as a write of 0 to every chip's sriov_drivers_autoprobe.
func (h *Host) DisableVFAutoprobe() error {
	return h.kernel.Update(func(s *kernel.State) error {
		s.NoVFAutoprobe = true
		return nil
	})
}

// EnableVFs removes the virtual functions that the spec gives a chip, or makes them again. A real reboot removes
// them, whereas Reboot acts as a host that makes them at boot. As in Linux, only the rebellions driver can do either.
func (h *Host) EnableVFs(address string, enabled bool) error {
	return h.changeBound(address, func(s *kernel.State, parent *kernel.Device) error {
		parent.VFs = 0
		for _, d := range s.Devices {
			if d.Parent != address {
				continue
			}
			s.Unbind(d)
			d.Removed, d.Override = !enabled, ""
			if !enabled {
				continue
			}
			parent.VFs++
			if err := s.Bind(d); err != nil {
				return err
			}
		}
		return nil
	})
}
