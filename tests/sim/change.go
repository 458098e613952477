package sim

import (
	"fmt"
	"maps"
	"slices"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// SetFaults replaces the faults in force, and ends the hangs of earlier ones. A boot clears them.
func (h *Host) SetFaults(faults Faults) error {
	stalled := false
	err := h.kernel.Update(func(s *kernel.State) error {
		modes := []Mode{"", Fail, FailExitZero, FailAfterEffect, Hang, HangAfterEffect, Garbage, Truncated, Oversized}
		for _, f := range []CommandFault{faults.Create, faults.Destroy, faults.Query} {
			if !slices.Contains(modes, f.Mode) {
				return fmt.Errorf("fault mode %q is not one of %q", f.Mode, modes)
			}
			if _, err := s.Find(f.Device); f.Device != "" && err != nil {
				return err
			}
		}
		for _, change := range faults.BeforeCreate {
			for _, address := range change.Members {
				if _, err := s.Find(address); err != nil {
					return err
				}
			}
		}
		for _, address := range slices.Concat(faults.RefuseBind, faults.StallBind) {
			if _, err := s.Find(address); err != nil {
				return err
			}
		}
		stalled = len(s.Faults.StallBind) > 0
		s.Faults = faults
		s.Epoch++
		for _, id := range slices.Sorted(maps.Keys(faults.LeftoverGroups)) {
			if err := s.Administer(AdminChange{Create: id, Members: faults.LeftoverGroups[id]}); err != nil {
				return fmt.Errorf("leftover group %d: %w", id, err)
			}
		}
		return nil
	})
	if err != nil || !stalled {
		return err
	}
	return h.kernel.Change((*kernel.State).ResumeBinds)
}

// CreateGroup creates a group as an administrator would. It is not in Calls, and command faults spare it.
func (h *Host) CreateGroup(id int, addresses ...string) error {
	return h.kernel.Update(func(s *kernel.State) error { return s.Administer(AdminChange{Create: id, Members: addresses}) })
}

// DestroyGroup destroys a group as an administrator would.
func (h *Host) DestroyGroup(id int) error {
	return h.kernel.Update(func(s *kernel.State) error { return s.Destroy(id) })
}

// change edits any NPU of the spec.
func (h *Host) change(address string, fn func(*kernel.State, *kernel.Device) error) error {
	return h.kernel.Change(func(s *kernel.State) error {
		d, err := s.Find(address)
		if err != nil {
			return err
		}
		return fn(s, d)
	})
}

// changeBound edits an NPU that the driver has. The edit lasts until it is unbound.
func (h *Host) changeBound(address string, fn func(*kernel.State, *kernel.Device) error) error {
	return h.kernel.Change(func(s *kernel.State) error {
		d, err := s.FindBound(address)
		if err != nil {
			return err
		}
		return fn(s, d)
	})
}

// SetStatus sets a device's state.
func (h *Host) SetStatus(address string, status Status) error {
	return h.changeBound(address, func(s *kernel.State, d *kernel.Device) error {
		if s.StatusCode(status) < 0 {
			return fmt.Errorf("this driver has no status %q", status)
		}
		d.Status = status
		return nil
	})
}

// Remove takes a device off the PCI bus, and so out of its group.
func (h *Host) Remove(address string) error {
	return h.change(address, func(s *kernel.State, d *kernel.Device) error {
		s.Unbind(d)
		d.Removed, d.Override = true, ""
		return nil
	})
}

// Return puts a removed device back on the bus, where a loaded module binds it.
func (h *Host) Return(address string) error {
	return h.change(address, func(s *kernel.State, d *kernel.Device) error {
		d.Removed = false
		if !s.Loaded {
			return nil
		}
		return s.Bind(d)
	})
}

// Unbind takes a device from the driver, and so out of its group. It stays on the bus.
func (h *Host) Unbind(address string) error {
	return h.changeBound(address, func(s *kernel.State, d *kernel.Device) error {
		s.Unbind(d)
		return nil
	})
}

// Bind gives a device to the driver: it is ready, in group 0, under the lowest free name.
func (h *Host) Bind(address string) error { return h.change(address, (*kernel.State).Bind) }

// Rename makes a device rbln<n>, with the node and number that go with that
// name. A device that had the name gets this one's. Groups stay as they are.
func (h *Host) Rename(address string, n int) error {
	return h.changeBound(address, func(s *kernel.State, d *kernel.Device) error {
		if n < 0 || n >= 4096 {
			return fmt.Errorf("device name rbln%d is out of range 0-4095", n)
		}
		for _, other := range s.Bound() {
			if other.N == n {
				other.N = d.N
			}
		}
		d.N = n
		return nil
	})
}

func (h *Host) setNode(address string, trouble kernel.Trouble) error {
	return h.changeBound(address, func(_ *kernel.State, d *kernel.Device) error {
		d.Node = trouble
		return nil
	})
}

// RemoveNode deletes a device's node from /dev.
func (h *Host) RemoveNode(address string) error { return h.setNode(address, kernel.NodeMissing) }

// StaleNode gives a device's node another number than sysfs shows.
func (h *Host) StaleNode(address string) error { return h.setNode(address, kernel.NodeStale) }

// RestoreNode undoes RemoveNode and StaleNode.
func (h *Host) RestoreNode(address string) error { return h.setNode(address, "") }

func (h *Host) setReads(address string, trouble kernel.Trouble) error {
	return h.changeBound(address, func(_ *kernel.State, d *kernel.Device) error {
		d.Reads = trouble
		return nil
	})
}

// FailReads makes reads of a device's class attributes and "pools" fail. The PCI core's still work.
func (h *Host) FailReads(address string) error { return h.setReads(address, kernel.ReadsFail) }

// HangReads makes the same reads block.
func (h *Host) HangReads(address string) error { return h.setReads(address, kernel.ReadsHang) }

// RestoreReads undoes FailReads and HangReads. Of the readers blocked on a
// file, one gets its value and the others get nothing.
func (h *Host) RestoreReads(address string) error { return h.setReads(address, "") }

// UnloadModule unloads the kernel module, and all groups with it. It fails while a process
// uses a device or holds the module.
func (h *Host) UnloadModule() error { return h.kernel.Unload() }

// LoadModule loads the kernel module. It names the devices on the bus afresh, under new major numbers.
func (h *Host) LoadModule() error { return h.kernel.Change((*kernel.State).Load) }

// StartProcess shows a process as using a device, in rbln-smi's contexts and the module's refcnt.
func (h *Host) StartProcess(address string, pid int) error {
	return h.changeBound(address, func(_ *kernel.State, d *kernel.Device) error {
		d.PIDs = append(d.PIDs, pid)
		return nil
	})
}

// StopProcess ends a process's use of all devices.
func (h *Host) StopProcess(pid int) error {
	return h.kernel.Change(func(s *kernel.State) error {
		for _, d := range s.Devices {
			d.PIDs = slices.DeleteFunc(d.PIDs, func(p int) bool { return p == pid })
		}
		return nil
	})
}
