package host

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path"
	"strings"

	"rbln-npu-operator/pkg/internal/rbln"
)

// ErrNoDriver means that the driver's user-space files are not on the host.
var ErrNoDriver = errors.New("rbln-smi is neither in the host's /usr/bin or /usr/local/bin " +
	"nor in a ready driver container at " + rbln.ContainerDriverRoot +
	": wait for the node's driver pod if driver.enabled is set, or else install the Rebellions driver")

// Driver says where the driver's user-space files are.
type Driver struct {
	Root string // a host path: / or a driver container's root
	SMI  string // the path of rbln-smi below Root
	// Orphaned says that the driver pod has gone and left its root mounted. The root still serves running holders.
	Orphaned bool
}

// Driver finds the driver's files. A ready driver container wins, since it loaded the module.
// A driver that has been installed on the host since wins over the root that such a container left.
func (r Root) Driver() (Driver, error) {
	ready := r.Exists(rbln.DriverReadyMarker)
	leftBehind := !ready && r.Exists(rbln.DriverMountedMarker) && r.findSMI("/") == ""
	if ready || leftBehind {
		if smi := r.findSMI(rbln.ContainerDriverRoot); smi != "" {
			return Driver{Root: rbln.ContainerDriverRoot, SMI: smi, Orphaned: !ready}, nil
		}
	}
	if smi := r.findSMI("/"); smi != "" {
		return Driver{Root: "/", SMI: smi}, nil
	}
	if r.Exists(rbln.DriverAdoptedMarker) {
		if smi := r.findSMI(rbln.ContainerDriverRoot); smi != "" {
			return Driver{Root: rbln.ContainerDriverRoot, SMI: smi}, nil
		}
	}
	return Driver{}, ErrNoDriver
}

// HasUnmarkedRoot reports whether a driver container's root is there that no pod of ours has announced.
func (r Root) HasUnmarkedRoot() bool {
	return !r.Exists(rbln.DriverMountedMarker) && r.findSMI(rbln.ContainerDriverRoot) != ""
}

// HasHostDriver reports whether the driver's files are the host's own, with the module loaded or not.
func (r Root) HasHostDriver() bool {
	driver, _ := r.Driver()
	return driver.Root == "/"
}

// HasHostModule reports whether the host has a module of that name for its running kernel.
func (r Root) HasHostModule(name string) bool {
	release, _ := r.Text("/proc/sys/kernel/osrelease")
	file, err := r.Path(path.Join("/lib/modules", release, "modules.dep"))
	if err != nil {
		return false
	}
	// A host without a readable index is treated as having no modules.
	index, _ := os.ReadFile(file)
	return bytes.Contains(index, []byte("/"+name+".ko"))
}

func (r Root) findSMI(driverRoot string) string {
	dir, err := r.Path(driverRoot)
	if err != nil {
		return ""
	}
	for _, name := range []string{"rbln-smi", "rbln-stat"} {
		for _, bin := range []string{"/usr/bin", "/usr/local/bin"} {
			if smi := path.Join(bin, name); Root(dir).Exists(smi) {
				return smi
			}
		}
	}
	return ""
}

// OS returns the ID and VERSION_ID of the host's os-release file, which name a driver's image.
func (r Root) OS() (id, versionID string) {
	etc, _ := r.Text("/etc/os-release")
	lib, _ := r.Text("/usr/lib/os-release")
	for line := range strings.Lines(cmp.Or(etc, lib)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch key {
		case "ID":
			id = strings.Trim(value, `"'`)
		case "VERSION_ID":
			versionID = strings.Trim(value, `"'`)
		}
	}
	return id, versionID
}
