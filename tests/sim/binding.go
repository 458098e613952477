package sim

import (
	"context"
	"errors"
	"time"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// ServeBinding acts out writes to the drivers' bind and unbind files and to drivers_probe, until ctx
// ends. A write takes effect a moment after it has returned, and one that Linux would refuse has none.
func (h *Host) ServeBinding(ctx context.Context) error {
	for tick := time.Tick(25 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if err := h.kernel.ActOnWrites(); err != nil && !errors.Is(err, kernel.ErrNotBooted) {
			return err
		}
	}
}

// LoadVFIO loads the vfio-pci module, as the host's modprobe does.
func (h *Host) LoadVFIO() error { return h.kernel.Change((*kernel.State).LoadVFIO) }

// DriverOf names the driver that has an NPU: rebellions, vfio-pci or none.
func (h *Host) DriverOf(address string) string {
	return must(must(h.kernel.Read()).Find(address)).DriverOf()
}

// IOMMUGroup returns the number of an NPU's group, and so of its node in /dev/vfio.
func (h *Host) IOMMUGroup(address string) int {
	s := must(h.kernel.Read())
	return s.IOMMUGroup(must(s.Find(address)))
}

// Rebinds lists what writes to the binding files have done since boot, as in "unbind rebellions 0000:05:00.0".
func (h *Host) Rebinds() []string { return must(h.kernel.Read()).Rebinds }
