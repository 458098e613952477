package vfio

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// InUseError is the error for a device that a process on the host uses.
type InUseError struct{ User host.User }

func (e *InUseError) Error() string { return fmt.Sprintf("waiting for %s, which uses an NPU", e.User) }

// CheckNotInUse returns an [*InUse] while a process would lose one of the devices if it were unbound. A user
// of the rebellions driver counts for all of that driver's devices: it reaches them through a group,
// whose members only rbln-smi knows.
func CheckNotInUse(root host.Root, addresses ...npu.Address) error {
	// Every process of the host can reach the default group, so that group's node counts only while it is open.
	var reached, opened []npu.DeviceNode
	var native bool
	for _, address := range addresses {
		switch link(root, address, "driver") {
		case Driver:
			if node, err := root.DeviceNode(GroupNode(link(root, address, "iommu_group"))); err == nil {
				reached = append(reached, node)
			}
		case host.Module:
			native = true
		}
	}
	if native {
		for _, hostPath := range nativeNodes(root) {
			node, err := root.DeviceNode(hostPath)
			if err != nil {
				continue
			}
			if hostPath == host.GroupNode {
				opened = append(opened, node)
			} else {
				reached = append(reached, node)
			}
		}
	}
	if len(reached)+len(opened) == 0 {
		return nil
	}
	users, err := root.Users()
	for _, user := range users {
		if slices.ContainsFunc(reached, user.Uses) || slices.ContainsFunc(opened, user.Opens) {
			return &InUseError{user}
		}
	}
	return err
}

// nativeNodes lists the rebellions driver's devices and groups.
func nativeNodes(root host.Root) (hostPaths []string) {
	// A directory that cannot be listed has no nodes to protect.
	names, _ := root.List("/dev")
	for _, name := range names {
		if strings.HasPrefix(name, "rbln") || strings.HasPrefix(name, "rsd") {
			hostPaths = append(hostPaths, path.Join("/dev", name))
		}
	}
	names, _ = root.List("/dev/accel")
	for _, name := range names {
		owner, _ := root.Text(path.Join(host.AccelClass, name, "name"))
		if strings.HasPrefix(owner, "rbln") {
			hostPaths = append(hostPaths, path.Join("/dev/accel", name))
		}
	}
	return hostPaths
}
