package sim

import (
	"io"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// EnsureModule loads the module at a version, but like modprobe leaves one that is loaded. It is for
// a container, which has no Host: only the machine's /sys and /dev must be below root.
func EnsureModule(root, version string) error {
	return kernel.Kernel{Root: root}.Change(func(s *kernel.State) error {
		if s.Loaded {
			return nil
		}
		s.Spec.DriverVersion = version
		return s.Load()
	})
}

// RemoveModule unloads the module if it is loaded, and fails if it is busy. Like EnsureModule, it is for a container.
func RemoveModule(root string) error {
	k := kernel.Kernel{Root: root}
	if state, err := k.Read(); err != nil || !state.Loaded {
		return err
	}
	return k.Unload()
}

// HoldModule keeps the module busy, as a daemon does that shows in no context, until Close or the
// end of the process. Only the machine's /sys must be below root.
func HoldModule(root string) (io.Closer, error) { return kernel.Kernel{Root: root}.Hold() }

// ModuleLoads counts the times that the module was loaded. It never falls while the machine is up.
func (h *Host) ModuleLoads() int { return int(must(h.kernel.Read()).Loads) }
