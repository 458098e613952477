// Package probe is npu-probe, the program in the lab's test image, which tells
// what a container sees of its NPUs. Main lists its commands.
package probe

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	libraryDir = "/usr/local/lib/rbln"
	groupPath  = "/dev/rsd0"
	soname     = "librbln-ml.so.1"
	symbol     = "rbln_ml_version"
)

// Access is the outcome of opening a device: Allowed, Denied, or another error's text.
type Access string

const (
	// Allowed means that the open got past the device cgroup. For a simulated device,
	// whose number no driver has, it then fails with ENXIO.
	Allowed Access = "allowed"
	// Denied means that the device cgroup refused with EPERM.
	Denied Access = "denied"
)

// Device is a device node in the container.
type Device struct {
	Path  string `json:"path"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
	Open  Access `json:"open"`
}

// Number returns "MAJOR:MINOR", as `npu-probe open` takes it.
func (d Device) Number() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// Report is what a container sees.
type Report struct {
	// NPUs are /dev/rblnN and /dev/accel/*, in the order of their numbers.
	NPUs []Device `json:"npus"`
	// Group is /dev/rsd0, if it is there.
	Group *Device `json:"group,omitempty"`
	// Others are the driver's other nodes, such as /dev/rblnfs0 and /dev/rsd1.
	Others []Device `json:"others,omitempty"`
	// Libraries are the names in /usr/local/lib/rbln.
	Libraries []string `json:"libraries"`
	// Tools are the names of the rbln* programs on PATH.
	Tools []string `json:"tools"`
	// LibraryVersion is what rbln_ml_version returns when a glibc program loads
	// librbln-ml.so.1 by that name. If it cannot, LibraryError says why.
	LibraryVersion string `json:"libraryVersion,omitempty"`
	LibraryError   string `json:"libraryError,omitempty"`
	// Passthrough is empty unless the container has devices for a virtual machine.
	Passthrough Passthrough `json:"passthrough,omitzero"`
}

func look() Report {
	r := Report{Passthrough: lookForPassthrough()}
	r.NPUs, r.Others = devices("/dev/rbln[0-9]*", "/dev/accel/*"), devices("/dev/rbln[^0-9]*", "/dev/rsd[1-9]*")
	slices.SortStableFunc(r.NPUs, func(a, b Device) int { return slices.Compare([]uint32{a.Major, a.Minor}, []uint32{b.Major, b.Minor}) })
	r.Group = deviceAt(groupPath)
	for _, path := range glob(libraryDir + "/*") {
		r.Libraries = append(r.Libraries, filepath.Base(path))
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		for _, path := range glob(dir + "/rbln*") {
			if _, err := exec.LookPath(path); err == nil {
				r.Tools = append(r.Tools, filepath.Base(path))
			}
		}
	}
	slices.Sort(r.Tools)
	r.Tools = slices.Compact(r.Tools)
	out, err := exec.Command("npu-dlopen", soname, symbol).CombinedOutput()
	if text := strings.TrimSpace(string(out)); err != nil {
		r.LibraryError = fmt.Sprintf("%s (%v)", text, err)
	} else {
		r.LibraryVersion = text
	}
	return r
}

func glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern) // A malformed pattern matches nothing.
	return paths
}

func devices(patterns ...string) []Device {
	var found []Device
	for _, pattern := range patterns {
		for _, path := range glob(pattern) {
			if device := deviceAt(path); device != nil {
				found = append(found, *device)
			}
		}
	}
	return found
}

func deviceAt(path string) *Device {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return nil
	}
	return &Device{Path: path, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev), Open: open(path)}
}

func open(path string) Access {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		_ = unix.Close(fd)
		return Allowed
	case errors.Is(err, unix.ENXIO):
		return Allowed
	case errors.Is(err, unix.EPERM):
		return Denied
	}
	return Access(err.Error())
}

// String is the report for people.
func (r Report) String() string {
	var text strings.Builder
	describe := func(d Device) string { return fmt.Sprintf("%s (%s) %s", d.Path, d.Number(), d.Open) }
	row := func(title, separator string, values ...string) {
		if len(values) == 0 {
			values = []string{"none"}
		}
		fmt.Fprintf(&text, "%-11s%s\n", title+":", strings.Join(values, separator))
	}
	var npus, group []string
	for _, npu := range r.NPUs {
		npus = append(npus, describe(npu))
	}
	if r.Group != nil {
		group = append(group, describe(*r.Group))
	}
	row("NPUs", "\n"+strings.Repeat(" ", 11), npus...)
	row("RSD group", " ", group...)
	for _, other := range r.Others {
		row("Other", " ", describe(other))
	}
	for _, node := range r.Passthrough.Nodes {
		row("VFIO", " ", describe(node))
	}
	for _, variable := range r.Passthrough.Variables {
		row("Variable", " ", variable)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Passthrough.Metadata)) {
		row("Metadata", " ", path)
	}
	row("Libraries", " ", r.Libraries...)
	row("Tools", " ", r.Tools...)
	if r.LibraryError != "" {
		row("dlopen", " ", r.LibraryError)
	} else {
		row("dlopen", " ", soname, "is version", r.LibraryVersion)
	}
	return text.String()
}
