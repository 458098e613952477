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

// entry is what the driver says about one device.
type entry struct {
	path     string // on the host
	dir      string // as the agent reaches it
	name     string // empty if the entry is not an NPU's
	nodePath string
	pulse    pulse
	glance   glance
	// gone says that the entry went between its listing and its reading. Nothing else is then set.
	gone bool

	cardName, serial, uuid, firmware, driverVersion string
	memory                                          int64
}

// pulse is the part of an entry that changes when a device faults, is rebound or is renamed.
type pulse struct {
	address npu.Address // empty if the entry does not give it
	inode   uint64
	node    npu.Node
	// hasStatus is false for a driver without the status attribute.
	hasStatus bool
	problem   string
}

func readEntry(root host.Root, hostPath string) entry {
	dir, err := root.Path(hostPath)
	if err != nil {
		return entry{}
	}
	e := entry{path: hostPath, dir: dir, name: path.Base(hostPath), nodePath: path.Join("/dev", path.Base(hostPath))}
	if path.Dir(hostPath) == host.AccelClass {
		e.name, e.nodePath = attribute(dir, "name"), path.Join("/dev/accel", path.Base(hostPath))
	}
	if !npu.IsDriverName(e.name) {
		return entry{}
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
	e.glance = newGlance(root, e) // first, so that a change during the pulse shows afterwards
	if e.pulse = e.readPulse(root); e.pulse.inode == 0 {
		return entry{gone: true} // or it would pass for that of a driver without attributes
	}
	return e
}

func (e entry) readPulse(root host.Root) pulse {
	var p pulse
	var err error
	if p.address, err = npu.ParseAddress(host.LinkName(e.dir, "device")); err != nil {
		p.address, _ = npu.ParseAddress(attribute(e.dir, "pci_addr"))
	}
	var stat syscall.Stat_t
	if syscall.Stat(e.dir, &stat) == nil {
		p.inode = stat.Ino
	}
	status, err := host.ReadText(filepath.Join(e.dir, "status"))
	p.hasStatus = !errors.Is(err, fs.ErrNotExist)
	if p.hasStatus {
		p.problem = npu.StatusProblem(status, err)
	}
	if p.node, err = checkedNode(root, e.nodePath, attribute(e.dir, "dev")); err != nil {
		p.problem = cmp.Or(p.problem, err.Error())
	}
	return p
}

// checkedNode refuses a node that is left from an earlier binding: it may lead to another device.
func checkedNode(root host.Root, nodePath, number string) (npu.Node, error) {
	node, err := root.Node(nodePath)
	if err != nil {
		return npu.Node{}, err
	}
	if found := fmt.Sprintf("%d:%d", node.Major, node.Minor); number != "" && found != number {
		return npu.Node{}, fmt.Errorf("device node %s is stale: it is %s, but the driver has %.20s", nodePath, found, number)
	}
	return node, nil
}
