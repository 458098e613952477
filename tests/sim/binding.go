package sim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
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

// HoldGroup shows in /proc a process that has an NPU's IOMMU group open, as a virtual machine has, until exit is called.
func (h *Host) HoldGroup(address string, pid int) (exit func() error, err error) {
	if !h.standalone {
		return nil, errors.New("only a host from NewHost has a simulated /proc")
	}
	process := h.path(fmt.Sprint("proc/", pid))
	err = h.change(address, func(s *kernel.State, d *kernel.Device) error {
		if !d.VFIO {
			return fmt.Errorf("NPU %s is not bound to vfio-pci", address)
		}
		d.GroupPIDs = append(d.GroupPIDs, pid)
		group := s.IOMMUGroup(d)
		return errors.Join(
			os.MkdirAll(process+"/fd", 0o755),
			os.WriteFile(process+"/comm", []byte("qemu-kvm\n"), 0o644),
			os.Symlink(h.path(fmt.Sprint("dev/vfio/", group)), fmt.Sprint(process, "/fd/", group)),
		)
	})
	if err != nil {
		return nil, err
	}
	return func() error {
		return h.kernel.Update(func(s *kernel.State) error {
			for _, d := range s.Devices {
				d.GroupPIDs = slices.DeleteFunc(d.GroupPIDs, func(p int) bool { return p == pid })
			}
			return os.RemoveAll(process)
		})
	}, nil
}

// Rebinds lists what writes to the binding files have done since boot, as in "unbind rebellions 0000:05:00.0".
// An unbind under a process from StartProcess or HoldGroup ends in " in use".
func (h *Host) Rebinds() []string { return must(h.kernel.Read()).Rebinds }
