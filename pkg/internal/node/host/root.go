// Package host is the agent's door to the machine: its files, its processes and rbln-smi.
package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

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
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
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

// ReadText reads at most a page, the size of a sysfs attribute, and trims it.
func ReadText(file string) (string, error) {
	// Not os.Open: its poller would wait for ever on the EAGAIN that a rebinding driver returns.
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: file, Err: err}
	}
	f := os.NewFile(uintptr(fd), file)
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, 4096))
	return strings.Trim(string(content), " \t\r\n\x00"), err
}

// BootID identifies the host's current boot.
func (r Root) BootID() (string, error) { return r.Text("/proc/sys/kernel/random/boot_id") }

// Node looks up a character device.
func (r Root) Node(hostPath string) (npu.Node, error) {
	file, err := r.Path(hostPath)
	if err != nil {
		return npu.Node{}, err
	}
	node, err := statNode(file)
	if err != nil {
		return npu.Node{}, fmt.Errorf("device node %s: %w", hostPath, err)
	}
	node.Path = hostPath
	return node, nil
}

func statNode(file string) (npu.Node, error) {
	var stat unix.Stat_t
	if err := unix.Stat(file, &stat); err != nil {
		return npu.Node{}, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return npu.Node{}, errors.New("not a character device")
	}
	return npu.Node{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, nil
}
