package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

const sysfsTimeout = 2 * time.Second

// Only files known to be harmless are read: reading another could wake or reset a device. The rest are listed.
var (
	pciFiles   = []string{"vendor", "device", "class", "numa_node", "current_link_speed", "current_link_width", "sriov_numvfs", "sriov_totalvfs", "driver_override", "pools"}
	entryFiles = []string{"name", "status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver", "dram_total", "dram_used", "pci_addr", "dev", "uevent", "topology", "ctx_info"}
	linkNames  = []string{"driver", "device", "physfn", "iommu_group"}

	nodeName = regexp.MustCompile(`^(rbln|rsd|accel)[a-z]*[0-9-]+$`)
)

// sysfs is the raw text behind the inventory, which the facts are judged by and a capture keeps.
type sysfs struct {
	Functions []directory `json:"functions"`
	// Entries are the devices' directories in the rebellions and accel classes.
	Entries []directory `json:"entries"`
	// Driver has the module's directory, the rebellions class and its rsd entry.
	Driver []directory `json:"driver"`
	Nodes  []node      `json:"nodes"`
}

type directory struct {
	Path string `json:"path"`
	// Target is where Path leads, if it is a link.
	Target string            `json:"target,omitempty"`
	Names  []string          `json:"names,omitempty"`
	Files  map[string]string `json:"files,omitempty"`
	// Links has the last element of each link's target, and Errors why a file could not be read.
	Links  map[string]string `json:"links,omitempty"`
	Errors map[string]string `json:"errors,omitempty"`
	Hung   bool              `json:"hung,omitempty"`
}

type node struct {
	Path   string `json:"path"`
	Number string `json:"number"`
	Mode   string `json:"mode"`
	Owner  string `json:"owner"`
}

// readSysfs does not go by the inventory, which lacks the parents of virtual functions and a device that has never answered.
func readSysfs(root host.Root) sysfs {
	var functions []string
	addresses, _ := root.List(host.PCIDevices) // a machine may have no PCI bus
	for i, address := range addresses {
		addresses[i] = path.Join(host.PCIDevices, address)
	}
	for _, f := range readDirectories(root, addresses, []string{"vendor", "class"}) {
		if strings.EqualFold(f.Files["vendor"], npu.VendorID) && strings.HasPrefix(f.Files["class"], npu.ClassPrefix) {
			functions = append(functions, f.Path)
		}
	}
	s := sysfs{
		Functions: readDirectories(root, functions, pciFiles),
		Driver:    readDirectories(root, []string{host.ModuleDir, host.RebellionsClass, host.RebellionsClass + "/rsd"}, []string{"version", "refcnt", "initstate", "rsd_group", "topology"}),
		Nodes:     readNodes(root),
	}
	s.Entries = slices.DeleteFunc(readDirectories(root, root.ClassEntries(), entryFiles), func(e directory) bool {
		ours := slices.ContainsFunc(s.Functions, func(f directory) bool { return path.Base(f.Path) == e.Links["device"] })
		return !ours && !npu.IsDriverName(e.name()) && (!e.Hung || e.Links["device"] != "") // another vendor's accelerator
	})
	return s
}

// name is the driver's name for the device of a class entry.
func (d directory) name() string { return cmp.Or(d.Files["name"], path.Base(d.Path)) }

// readDirectories leaves out those that do not exist. A read that hangs cannot be cancelled, so its
// directory keeps what was read before it.
func readDirectories(root host.Root, paths, files []string) []directory {
	progress := make([]chan directory, len(paths))
	for i, hostPath := range paths {
		progress[i] = make(chan directory, len(files)+1)
		go readDirectory(root, hostPath, files, progress[i])
	}
	expired := make(chan struct{})
	defer time.AfterFunc(sysfsTimeout, func() { close(expired) }).Stop()
	var read []directory
	for i, steps := range progress {
		if d := latest(directory{Path: paths[i]}, steps, expired); d.Hung || d.Names != nil {
			read = append(read, d)
		}
	}
	return read
}

func latest(d directory, steps <-chan directory, expired <-chan struct{}) directory {
	for {
		var next directory
		var more bool
		select {
		case next, more = <-steps:
		case <-expired:
			select {
			case next, more = <-steps:
			default:
				d.Hung = true
				return d
			}
		}
		if !more {
			return d
		}
		d = next
	}
}

func readDirectory(root host.Root, hostPath string, files []string, steps chan<- directory) {
	defer close(steps)
	dir, err := root.Path(hostPath)
	if err != nil {
		return
	}
	d := directory{Path: hostPath, Files: map[string]string{}, Links: map[string]string{}, Errors: map[string]string{}}
	if d.Names, err = root.List(hostPath); err != nil {
		return
	}
	if inside, err := filepath.Rel(string(root), dir); err == nil && "/"+inside != hostPath {
		d.Target = "/" + inside
	}
	for _, name := range linkNames {
		if target := host.LinkName(dir, name); target != "" {
			d.Links[name] = target
		}
	}
	steps <- d
	for _, name := range files {
		d.Files, d.Errors = maps.Clone(d.Files), maps.Clone(d.Errors) // the reader has the last step's
		if text, err := host.ReadText(filepath.Join(dir, name)); err == nil {
			d.Files[name] = text
		} else if !errors.Is(err, fs.ErrNotExist) {
			d.Errors[name] = cmp.Or(errors.Unwrap(err), err).Error()
		}
		steps <- d
	}
}

func readNodes(root host.Root) (nodes []node) {
	for _, dir := range []string{"/dev", "/dev/accel"} {
		names, _ := root.List(dir) // only driver 4 has the second
		for _, name := range names {
			if !nodeName.MatchString(name) {
				continue
			}
			var stat unix.Stat_t
			if file, err := root.Path(path.Join(dir, name)); err == nil && unix.Stat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR {
				nodes = append(nodes, node{
					Path: path.Join(dir, name), Number: fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)),
					Mode: fmt.Sprintf("%04o", stat.Mode&0o7777), Owner: fmt.Sprintf("%d:%d", stat.Uid, stat.Gid),
				})
			}
		}
	}
	return nodes
}

// driverDir returns one of the driver's own directories, which is empty if the node lacks it.
func (s sysfs) driverDir(hostPath string) directory {
	if i := slices.IndexFunc(s.Driver, func(d directory) bool { return d.Path == hostPath }); i >= 0 {
		return s.Driver[i]
	}
	return directory{}
}

// distinct joins the different values, in order.
func distinct(values []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(values))), ", ")
}
