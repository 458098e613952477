package inject

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/npu"
)

// Links keeps the paths that the device plugin gives the kubelet.
//
// The kubelet replays an Allocate answer after restarts and reboots, when rblnN, rsdG and the libraries' versions may
// all have changed. So the answer names symbolic links and device nodes of our own, which the container runtime looks
// at each time it creates the container. They are in the run directory, so after a reboot each is missing and not wrong.
type Links struct {
	holders, files string
	mu             sync.Mutex
}

// newLinks returns the links below runDir, which must have the same path on the host.
func newLinks(runDir string) *Links {
	return &Links{holders: filepath.Join(runDir, "devices"), files: filepath.Join(runDir, "files")}
}

// Device is the node of one of a holder's NPUs.
func (l *Links) Device(holder string, address npu.Address) string {
	return filepath.Join(l.holders, holder, address.Name())
}

// Group is the node of a holder's RSD group.
func (l *Links) Group(holder string) string { return filepath.Join(l.holders, holder, "group") }

// Drive is the node of one of a holder's drives.
func (l *Links) Drive(holder string, drive npu.DeviceNode) string {
	return filepath.Join(l.holders, holder, filepath.Base(drive.Path))
}

// IOMMUGroup is the link to the VFIO node of a holder's NPU. The container has it under the group's
// number, so an answer from before a renumbering must lead nowhere.
func (l *Links) IOMMUGroup(holder string, device npu.Device) string {
	return l.Device(holder, device.Address) + "-iommu" + device.IOMMUGroup
}

// writeVFIO is write for a virtual machine, which gets no files.
func (l *Links) writeVFIO(holder string, devices []npu.Device) (changed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	nodes := map[string]string{}
	for _, device := range devices {
		nodes[l.IOMMUGroup(holder, device)] = device.Node.Path
	}
	if changed, err = point(filepath.Join(l.holders, holder), nodes); err != nil {
		return changed, fmt.Errorf("link the container's VFIO nodes: %w", err)
	}
	return changed, nil
}

// File is the link to the library or tool that containers have at that path.
func (l *Links) File(containerPath string) string {
	return filepath.Join(l.files, url.PathEscape(containerPath))
}

// write gives a holder these nodes and files, and reports whether a node changed.
// group is zero for devices that have none.
func (l *Links) write(
	holder string, devices []npu.Device, group npu.DeviceNode, drives []npu.DeviceNode, mounts []libs.Mount,
) (changed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	files, nodes := map[string]string{}, map[string]npu.DeviceNode{}
	for _, mount := range mounts {
		files[l.File(mount.ContainerPath)] = mount.HostPath
	}
	for _, device := range devices {
		nodes[l.Device(holder, device.Address)] = device.Node
	}
	if group.Path != "" {
		nodes[l.Group(holder)] = group
	}
	for _, drive := range drives {
		nodes[l.Drive(holder, drive)] = drive
	}
	// Files first: a container cannot start without its nodes, but would without its libraries.
	if _, err = point(l.files, files); err == nil {
		changed, err = makeNodes(filepath.Join(l.holders, holder), nodes)
	}
	if err != nil {
		return changed, fmt.Errorf("link the container's devices and libraries: %w", err)
	}
	return changed, nil
}

// point makes targets the only links in dir.
func point(dir string, targets map[string]string) (changed bool, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		// A runtime fails on a dangling link, but mounts an empty directory for a missing one.
		if path := filepath.Join(dir, entry.Name()); entry.Type() == os.ModeSymlink && targets[path] == "" {
			if err := os.Remove(path); err != nil {
				return false, err
			}
		}
	}
	for path, target := range targets {
		current, err := os.Readlink(path)
		if current == target {
			continue
		}
		if err != nil {
			// A runtime may have made an empty directory here. If it stays, the rename reports the error.
			_ = os.Remove(path)
		}
		// The next call removes this name if a crash leaves it.
		temporary := filepath.Join(dir, ".new")
		if err := os.Symlink(target, temporary); err != nil {
			return changed, err
		}
		if err := os.Rename(temporary, path); err != nil {
			return changed, err
		}
		changed = true
	}
	return changed, nil
}

// remove deletes a holder's links.
func (l *Links) remove(holder string) error {
	if holder != filepath.Base(holder) || !filepath.IsLocal(holder) || holder == "." {
		return nil
	}
	return os.RemoveAll(filepath.Join(l.holders, holder))
}

// list returns the IDs of the holders that have links.
func (l *Links) list() []string {
	entries, _ := os.ReadDir(l.holders) // A missing directory has no links.
	var holders []string
	for _, entry := range entries {
		holders = append(holders, entry.Name())
	}
	return holders
}
