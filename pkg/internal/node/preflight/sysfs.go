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
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

const sysfsTimeout = 2 * time.Second

// Only files that are known to be harmless are read, because reading another could wake or reset a device. The
// other files are only listed.
var (
	pciFiles = []string{
		"vendor", "device", "class", "numa_node", "current_link_speed", "current_link_width",
		"sriov_numvfs", "sriov_totalvfs", "driver_override", "pools",
	}
	entryFiles = []string{
		"name", "status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver",
		"dram_total", "dram_used", "pci_addr", "dev", "uevent", "topology", "ctx_info",
	}
	driverFiles = []string{"version", "refcnt", "initstate", "rsd_group", "topology"}
	linkNames   = []string{"driver", "device", "physfn", "iommu_group"}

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

// readSysfs reads the raw files of every NPU. It does not start from the inventory, which lacks the parents of
// virtual functions and any device that has never answered.
func readSysfs(root host.Root) sysfs {
	var functions []string
	// A machine may have no PCI bus, which gives an empty list.
	addresses, _ := root.List(host.PCIDevices)
	for i, address := range addresses {
		addresses[i] = path.Join(host.PCIDevices, address)
	}
	for _, f := range readDirectories(root, addresses, []string{"vendor", "class"}) {
		isRebellions := strings.EqualFold(f.Files["vendor"], npu.VendorID)
		if isRebellions && strings.HasPrefix(f.Files["class"], npu.ClassPrefix) {
			functions = append(functions, f.Path)
		}
	}
	driverDirs := []string{host.ModuleDir, host.RebellionsClass, host.RebellionsClass + "/rsd"}
	s := sysfs{
		Functions: readDirectories(root, functions, pciFiles),
		Driver:    readDirectories(root, driverDirs, driverFiles),
		Nodes:     readNodes(root),
	}
	s.Entries = slices.DeleteFunc(readDirectories(root, root.ClassEntries(), entryFiles), s.isOtherVendors)
	return s
}

// isOtherVendors reports whether a class entry belongs to another vendor's accelerator. An entry that hung and
// has no device link cannot be identified, so it is kept as a possible NPU.
func (s sysfs) isOtherVendors(entry directory) bool {
	address := entry.Links["device"]
	isOnNPU := slices.ContainsFunc(s.Functions, func(f directory) bool { return path.Base(f.Path) == address })
	unidentified := entry.Hung && address == ""
	return !isOnNPU && !npu.IsDriverName(entry.name()) && !unidentified
}

// name is the driver's name for the device of a class entry.
func (d directory) name() string { return cmp.Or(d.Files["name"], path.Base(d.Path)) }

// readDirectories reads the named files in each directory, and leaves out the directories that do not exist. A
// directory whose reads hang is marked Hung, and keeps what was read before the hang.
func readDirectories(root host.Root, paths, files []string) []directory {
	progress := map[string]*atomic.Pointer[directory]{}
	for _, hostPath := range paths {
		progress[hostPath] = new(atomic.Pointer[directory])
		progress[hostPath].Store(&directory{Path: hostPath})
	}
	finished := host.ReadAll(&host.HangDetector{Timeout: sysfsTimeout}, paths, func(hostPath string) bool {
		readDirectory(root, hostPath, files, func(d directory) { progress[hostPath].Store(&d) })
		return true
	})
	var read []directory
	for _, hostPath := range paths {
		d := *progress[hostPath].Load()
		d.Hung = !finished[hostPath]
		if d.Hung || d.Names != nil {
			read = append(read, d)
		}
	}
	return read
}

// readDirectory calls save after each step, because the next read may never return.
func readDirectory(root host.Root, hostPath string, files []string, save func(directory)) {
	dir, err := root.Path(hostPath)
	if err != nil {
		return
	}
	d := directory{Path: hostPath, Files: map[string]string{}, Links: map[string]string{}, Errors: map[string]string{}}
	d.Names, err = root.List(hostPath)
	if err != nil {
		return
	}
	inside, err := filepath.Rel(string(root), dir)
	if err == nil && "/"+inside != hostPath {
		d.Target = "/" + inside
	}
	for _, name := range linkNames {
		if target := host.LinkName(dir, name); target != "" {
			d.Links[name] = target
		}
	}
	save(d)
	for _, name := range files {
		// The maps are copied, because the caller may be reading the ones that were saved last.
		d.Files, d.Errors = maps.Clone(d.Files), maps.Clone(d.Errors)
		if text, err := host.ReadText(filepath.Join(dir, name)); err == nil {
			d.Files[name] = text
		} else if !errors.Is(err, fs.ErrNotExist) {
			d.Errors[name] = cmp.Or(errors.Unwrap(err), err).Error()
		}
		save(d)
	}
}

func readNodes(root host.Root) (nodes []node) {
	for _, dir := range []string{"/dev", "/dev/accel"} {
		// /dev/accel exists only from release 4 of the driver, so a missing directory is no error.
		names, _ := root.List(dir)
		for _, name := range names {
			if !nodeName.MatchString(name) {
				continue
			}
			hostPath := path.Join(dir, name)
			file, err := root.Path(hostPath)
			if err != nil {
				continue
			}
			var stat unix.Stat_t
			if unix.Stat(file, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
				continue
			}
			nodes = append(nodes, node{
				Path:   hostPath,
				Number: fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)),
				Mode:   fmt.Sprintf("%04o", stat.Mode&0o7777),
				Owner:  fmt.Sprintf("%d:%d", stat.Uid, stat.Gid),
			})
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
