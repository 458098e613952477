package host

import (
	"os"
	"path"
	"path/filepath"

	"rbln-npu-operator/pkg/internal/npu"
)

// Module is the name of the vendor's kernel module, and of its PCI driver.
const Module = "rebellions"

// Where sysfs describes the NPUs. The driver uses its own class or, from release 4, the kernel's accel class.
const (
	PCIBus          = "/sys/bus/pci"
	PCIDevices      = PCIBus + "/devices"
	ModuleDir       = "/sys/module/" + Module
	RebellionsClass = "/sys/class/rebellions"
	AccelClass      = "/sys/class/accel"
)

// ClassEntries returns the host paths of the class entries that may be NPUs, those of accel last.
func (r Root) ClassEntries() (paths []string) {
	for _, class := range []string{RebellionsClass, AccelClass} {
		// A driver has one class or both, and neither while it is unloaded, so a missing class is no error.
		names, _ := r.List(class)
		for _, name := range names {
			if class == AccelClass || npu.IsDriverName(name) {
				paths = append(paths, path.Join(class, name))
			}
		}
	}
	return paths
}

// LinkName returns the last element of a link's target, or nothing if there is no such link.
// The directory is named as the agent reaches it.
func LinkName(dir, name string) string {
	target, err := os.Readlink(filepath.Join(dir, name))
	if err != nil {
		return ""
	}
	return path.Base(target)
}
