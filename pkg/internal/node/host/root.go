// Package host owns the agent's access to the machine: its files, sysfs, processes and containers, and the programs
// that run in its root, such as rbln-smi. Its only lock is inside [HangDetector].
package host

import (
	"errors"
	"fmt"
	"os"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/npu"
)

// Root is the directory at which the agent sees the host's root.
type Root string

// Path turns a host path into one that the agent can open. Symbolic links are followed as the
// host would follow them, so an absolute link never lands in the agent's own container.
func (r Root) Path(hostPath string) (string, error) {
	return securejoin.SecureJoin(string(r), hostPath)
}

// Exists reports whether the host has the file.
func (r Root) Exists(hostPath string) bool {
	file, err := r.Path(hostPath)
	if err == nil {
		_, err = os.Stat(file)
	}
	return err == nil
}

// List returns the sorted names in a host directory.
func (r Root) List(hostPath string) ([]string, error) {
	dir, err := r.Path(hostPath)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// Text reads a small host file.
func (r Root) Text(hostPath string) (string, error) {
	file, err := r.Path(hostPath)
	if err != nil {
		return "", err
	}
	return ReadText(file)
}

// BootID identifies the host's current boot.
func (r Root) BootID() (string, error) { return r.Text("/proc/sys/kernel/random/boot_id") }

// DeviceNode looks up a character device.
func (r Root) DeviceNode(hostPath string) (npu.DeviceNode, error) {
	node, _, err := r.DeviceNodeChanged(hostPath)
	return node, err
}

// Inode returns the inode number of a host file.
func (r Root) Inode(hostPath string) (uint64, error) {
	file, err := r.Path(hostPath)
	if err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(file, &stat); err != nil {
		return 0, fmt.Errorf("%s: %w", hostPath, err)
	}
	return stat.Ino, nil
}

// DeviceNodeChanged is Node, with the time in nanoseconds at which the node was made or last changed.
func (r Root) DeviceNodeChanged(hostPath string) (npu.DeviceNode, int64, error) {
	file, err := r.Path(hostPath)
	if err != nil {
		return npu.DeviceNode{}, 0, err
	}
	node, changed, err := statNode(file)
	if err != nil {
		return npu.DeviceNode{}, 0, fmt.Errorf("device node %s: %w", hostPath, err)
	}
	node.Path = hostPath
	return node, changed, nil
}

func statNode(file string) (node npu.DeviceNode, changed int64, err error) {
	var stat unix.Stat_t
	if err := unix.Stat(file, &stat); err != nil {
		return npu.DeviceNode{}, 0, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return npu.DeviceNode{}, 0, errors.New("not a character device")
	}
	return npu.DeviceNode{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, stat.Ctim.Nano(), nil
}
