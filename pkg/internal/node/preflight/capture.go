package preflight

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/npu"
)

// capture is the file that the simulator replays. Add fields, but change none.
type capture struct {
	Version       int        `json:"version"`
	DriverVersion string     `json:"driverVersion"`
	Functions     []function `json:"functions"`
	Entries       []entry    `json:"entries"`
	// SMI has the output of rbln-smi by its arguments.
	SMI map[string]string `json:"smi"`
}

type function struct {
	Address    npu.Address       `json:"address"`
	Root       string            `json:"root"`
	Bridges    []npu.Address     `json:"bridges"`
	Parent     npu.Address       `json:"parent,omitempty"`
	Attributes map[string]string `json:"attributes"`
}

// entry is a directory in one of the driver's classes.
type entry struct {
	Path       string            `json:"path"`
	Linked     bool              `json:"linked"`
	Attributes map[string]string `json:"attributes"`
}

var (
	pciAttributes   = []string{"vendor", "device", "class", "numa_node", "current_link_speed", "current_link_width", "pools"}
	classAttributes = []string{"status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver", "dram_total", "pci_addr", "dev", "uevent", "name"}
	// identifying goes by the keys, so that it also serves output that cannot be parsed.
	identifying = regexp.MustCompile(`("(sid|uuid|process)"\s*:\s*"?)([^",}]*)`)
)

// read leaves out the driver's attributes while any device hangs, since such a read never returns.
func (s *Survey) read(dir string, names []string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		if s.snapshot.Incomplete && (name == "pools" || slices.Contains(classAttributes, name)) {
			continue
		}
		if text, err := s.root.Text(path.Join(dir, name)); err == nil {
			values[name] = text
		}
	}
	return values
}

func (s *Survey) entries() (entries []entry) {
	for _, class := range []string{"/sys/class/rebellions", "/sys/class/accel"} {
		names, _ := s.root.List(class) // a driver has one class or both
		for _, name := range names {
			dir := path.Join(class, name)
			if vendor, _ := s.root.Text(dir + "/device/vendor"); npu.IsDriverName(name) || strings.HasPrefix(name, "accel") && (vendor == "" || vendor == npu.VendorID) {
				entries = append(entries, entry{dir, vendor != "", s.read(dir, classAttributes)})
			}
		}
	}
	return entries
}

// Capture returns the sysfs values and the output of rbln-smi, with serials, UUIDs and the names of processes replaced.
func (s *Survey) Capture() ([]byte, error) {
	c := capture{Version: 1, DriverVersion: s.snapshot.DriverVersion, Entries: s.entries(), SMI: map[string]string{}}
	for _, d := range s.snapshot.Devices {
		c.Functions = append(c.Functions, function{d.Address, d.Root, d.Bridges, d.Parent, s.read("/sys/bus/pci/devices/"+string(d.Address), pciAttributes)})
	}
	standIns := map[string]string{}
	replace := func(kind, value string) string {
		if (npu.Device{Serial: value}).Card() == "" || value == "null" { // it says that there is none, which the replay must show
			return value
		}
		if standIns[value] == "" {
			format := map[string]string{"sid": "9%015d", "uuid": "00000000-0000-4000-8000-%012d", "process": "process%d"}[kind]
			standIns[value] = fmt.Sprintf(format, len(standIns)+1)
		}
		return standIns[value]
	}
	for _, e := range c.Entries {
		for _, names := range [][2]string{{"serial_id", "sid"}, {"unique_id", "uuid"}} {
			if value, has := e.Attributes[names[0]]; has {
				e.Attributes[names[0]] = replace(names[1], value)
			}
		}
	}
	for _, args := range slices.Sorted(maps.Keys(s.output)) {
		c.SMI[args] = identifying.ReplaceAllStringFunc(s.output[args], func(field string) string {
			part := identifying.FindStringSubmatch(field)
			return part[1] + replace(part[2], strings.TrimSpace(part[3]))
		})
	}
	data, err := json.MarshalIndent(c, "", " ")
	return append(data, '\n'), err
}
