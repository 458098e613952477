package inventory

import (
	"path/filepath"
	"syscall"

	"rbln-npu-operator/pkg/internal/node/host"
)

// glance tells that a healthy device is as it was, with a third of a pulse's system calls. The kernel
// makes an entry anew at each binding, so the same directory means the same PCI function and number.
type glance struct {
	// The paths are as the agent reaches them.
	dir, status, node   string
	dirStamp, nodeStamp stamp
}

// stamp identifies a file. It is zero for one that is missing.
type stamp struct {
	inode   uint64
	changed syscall.Timespec
}

func stampOf(file string) stamp {
	var stat syscall.Stat_t
	if syscall.Lstat(file, &stat) != nil {
		return stamp{}
	}
	return stamp{stat.Ino, stat.Ctim}
}

func newGlance(root host.Root, e entry) glance {
	node, _ := root.Path(e.nodePath) // the pulse reports it
	return glance{e.dir, filepath.Join(e.dir, "status"), node, stampOf(e.dir), stampOf(node)}
}

// stillHealthy reports whether the device had no problem at the scan and shows no sign of a change.
// False says only that its pulse must be read.
func (e entry) stillHealthy() bool {
	g := e.glance
	if !e.pulse.hasStatus || e.pulse.problem != "" || stampOf(g.dir) != g.dirStamp || stampOf(g.node) != g.nodeStamp {
		return false
	}
	status, err := host.ReadText(g.status)
	return err == nil && status == "0"
}
