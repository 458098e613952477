package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// classEntry is what the driver says about one device in the device's sysfs class directory.
type classEntry struct {
	// path is the directory's path on the host, and dir is the path at which the agent opens it.
	path, dir string
	// name is the driver's name for the device. It is empty if the entry does not belong to an NPU.
	name     string
	nodePath string
	state    healthState
	// gone says that the entry disappeared between being listed and being read. No other field is then set.
	gone bool

	cardName, serial, uuid, firmware, driverVersion string
	memory                                          int64
}

// healthState is the part of a class entry that changes when a device faults, is rebound or is renamed. The
// periodic check compares it with the last scan's, and a difference starts a full scan.
type healthState struct {
	// address is empty if the driver does not give it.
	address npu.Address
	inode   uint64
	node    npu.DeviceNode
	// hasStatus is false for a driver without the status attribute.
	hasStatus bool
	problem   string
}

func readClassEntry(root host.Root, hostPath string) classEntry {
	dir, err := root.Path(hostPath)
	if err != nil {
		return classEntry{}
	}
	base := path.Base(hostPath)
	e := classEntry{path: hostPath, dir: dir, name: base, nodePath: path.Join("/dev", base)}
	if path.Dir(hostPath) == host.AccelClass {
		e.name, e.nodePath = attribute(dir, "name"), path.Join("/dev/accel", base)
	}
	if !npu.IsDriverName(e.name) {
		return classEntry{}
	}
	for line := range strings.Lines(attribute(dir, "uevent")) {
		if name, found := strings.CutPrefix(strings.TrimSpace(line), "DEVNAME="); found && filepath.IsLocal(name) {
			e.nodePath = path.Join("/dev", name)
		}
	}
	e.cardName, e.serial, e.uuid = attribute(dir, "card_name"), attribute(dir, "serial_id"), attribute(dir, "unique_id")
	e.firmware, e.driverVersion = attribute(dir, "fw_ver"), attribute(dir, "kernel_version")
	if memory, err := strconv.ParseInt(attribute(dir, "dram_total"), 10, 64); err == nil && memory > 0 {
		e.memory = memory
	}
	e.state = e.readHealthState(root)
	if e.state.inode == 0 {
		// Without this check, a directory that has just gone would look like a driver that has no attributes.
		return classEntry{gone: true}
	}
	return e
}

func (e classEntry) readHealthState(root host.Root) healthState {
	var state healthState
	var err error
	state.address, err = npu.ParseAddress(host.LinkName(e.dir, "device"))
	if err != nil {
		state.address, _ = npu.ParseAddress(attribute(e.dir, "pci_addr"))
	}
	var stat syscall.Stat_t
	if syscall.Stat(e.dir, &stat) == nil {
		state.inode = stat.Ino
	}
	status, err := host.ReadText(filepath.Join(e.dir, "status"))
	state.hasStatus = !errors.Is(err, fs.ErrNotExist)
	if state.hasStatus {
		state.problem = npu.StatusProblem(status, err)
	}
	state.node, err = checkedNode(root, e.nodePath, attribute(e.dir, "dev"))
	if err != nil {
		state.problem = cmp.Or(state.problem, err.Error())
	}
	return state
}

// checkedNode looks up a device node and checks that it has the number that the driver reports. A node left over
// from an earlier binding is refused, because it may lead to another device.
func checkedNode(root host.Root, nodePath, number string) (npu.DeviceNode, error) {
	node, err := root.DeviceNode(nodePath)
	if err != nil {
		return npu.DeviceNode{}, err
	}
	found := fmt.Sprintf("%d:%d", node.Major, node.Minor)
	if number != "" && found != number {
		return npu.DeviceNode{}, fmt.Errorf("device node %s is stale: it is %s, but the driver has %.20s",
			nodePath, found, number)
	}
	return node, nil
}
