package usage

import (
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// staleCheck judges the containers of one listing.
type staleCheck struct {
	*Containers
	snapshot inventory.Snapshot
	// readGroups runs rbln-smi, at most once and only for a container whose group is not known to be intact.
	readGroups func() (smi.Report, error)
}

// reason says why a container is stale, or returns nothing. own has the chips of its pod. Stopping a sound
// job is costly, so whatever cannot be read counts as sound.
func (s staleCheck) reason(container *runningContainer, own npu.Set) string {
	if others := container.chips.Without(own); len(others) > 0 {
		return fmt.Sprintf("its device nodes now lead to %s, which its pod does not have", others)
	}
	// A restart cures a node that leads nowhere only when the chips are back. Until then, they count as dead.
	curable := true
	for _, address := range own {
		device, found := s.snapshot.Device(address)
		curable = curable && found && device.Problem == ""
	}
	if container.HasGroup() {
		if reason := s.groupReason(container, own, curable); reason != "" {
			return reason
		}
	}
	for _, node := range container.Devices {
		if curable && node.Path != host.GroupNode && host.MayBeNPU(node.Path) && s.leadsNowhere(node) {
			return fmt.Sprintf("its %s no longer leads to an NPU, after a rebind or a reload of the driver", node.Path)
		}
	}
	return ""
}

// leadsNowhere spares the node of another maker's device, which may have a path like an NPU's.
func (s staleCheck) leadsNowhere(node npu.DeviceNode) bool {
	isChip := slices.ContainsFunc(s.snapshot.Devices, func(device npu.Device) bool { return device.Node.SameDevice(node) })
	onHost, _ := s.Root.DeviceNode(node.Path)
	return !isChip && !onHost.SameDevice(node)
}

func (s staleCheck) groupReason(container *runningContainer, own npu.Set, curable bool) string {
	if defaultGroup, _ := s.Root.DeviceNode(host.GroupNode); defaultGroup.SameDevice(container.Group) {
		return "" // The vendor's plugin left the container in the default group.
	}
	recorded := s.Ledger.Groups()
	for _, members := range recorded {
		node, intact := s.Groups.Known(members)
		if intact && node.SameDevice(container.Group) && own.Contains(members) {
			return ""
		}
	}
	if !s.snapshot.DriverLoaded() || s.Paused() {
		return ""
	}
	report, err := s.readGroups()
	if err != nil || !placesAll(report, container.chips) {
		return ""
	}
	var members npu.Set
	groups := report.Groups()
	for id := range groups {
		node, err := s.Root.DeviceNode(rsd.Group{ID: id}.NodePath())
		if err != nil {
			curable = false // This may be the container's group.
		} else if node.SameDevice(container.Group) {
			members = groups[id]
		}
	}
	switch {
	case !own.Contains(members):
		return fmt.Sprintf("its RSD group has %s, which its pod does not have", members.Without(own))
	case !curable:
		return ""
	case len(members) == 0:
		return "its RSD group has been destroyed"
	case !members.Contains(container.chips) && !slices.ContainsFunc(recorded, members.Equal):
		return fmt.Sprintf("%s has left its RSD group, after a rebind", container.chips.Without(members))
	}
	return ""
}

// placesAll reports whether rbln-smi has named every device that it lists, and the group of each of these chips.
func placesAll(report smi.Report, chips npu.Set) bool {
	if _, nameless := report.Device(""); nameless {
		return false
	}
	return !slices.ContainsFunc(chips, func(address npu.Address) bool {
		device, listed := report.Device(address)
		return !listed || device.Group == smi.Unknown
	})
}
