package usage

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// UnbindError names a process that would lose its device if the device were unbound.
type UnbindError struct{ User host.User }

func (e *UnbindError) Error() string { return fmt.Sprintf("waiting for %s, which uses an NPU", e.User) }

// CheckUnbind returns an [UnbindError] while a process would lose one of the devices if it were unbound. A user
// of the rebellions driver counts for all of that driver's devices: it reaches them through a group,
// whose members only rbln-smi knows.
func CheckUnbind(root host.Root, addresses ...npu.Address) error {
	// Every process of the host can reach the default group, so that group's node counts only while it is open.
	var reached, opened []npu.DeviceNode
	var native bool
	for _, address := range addresses {
		switch vfio.DriverOf(root, address) {
		case vfio.Driver:
			if node, err := root.DeviceNode(vfio.GroupNodeOf(root, address)); err == nil {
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
			return &UnbindError{user}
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

// ModuleUsers names the processes that keep the module busy, for an error message. It asks both /proc and rbln-smi, and
// ignores the failure of either.
func ModuleUsers(ctx context.Context, root host.Root) []string {
	var names []string
	processes, _ := root.Users()
	for _, process := range processes {
		if process.HasOpen() {
			names = append(names, process.String())
		}
	}
	report, _ := smi.Client{Runner: &host.SMI{Root: root}}.Inventory(ctx)
	for _, context := range report.Contexts {
		names = append(names, context.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}
