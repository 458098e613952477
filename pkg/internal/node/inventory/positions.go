package inventory

import (
	"slices"

	"rbln-npu-operator/pkg/internal/npu"
)

// KeepPositions tells the inventory which devices and empty slots the node had before. A device that has gone since
// keeps its position, so that the others keep theirs. Call it after [Inventory.Expect] and before the first scan.
func (inv *Inventory) KeepPositions(layout []npu.Device) {
	inv.last.Store(&scanResult{Snapshot: inv.Snapshot(), layout: layout})
}

// order assigns the devices their positions, and leaves a gap for each device of the layout that is missing.
func (s *scanResult) order() {
	missing := s.missingFromLayout()
	emptySlots := map[npu.Address]bool{}
	all := s.Devices
	for _, device := range missing {
		device.Name, device.Node, device.IOMMUGroup, device.Obstacle = "", npu.DeviceNode{}, "", ""
		device.VFIO, device.Unbound, device.Problem = s.Passthrough, false, problemVanished
		// A whole card may have been removed on purpose, so it is an empty slot. A single missing chip is a fault.
		emptySlots[device.Address] = !s.hasChipOfCard(device.Card())
		all = append(all, device)
	}
	npu.Order(all)
	s.Devices = nil
	for _, device := range all {
		if emptySlots[device.Address] {
			s.EmptySlots = append(s.EmptySlots, device)
		} else {
			s.Devices = append(s.Devices, device)
		}
	}
}

// missingFromLayout returns the devices of the layout that are no longer on the bus. It returns none if the node
// has a new address: the firmware may have renumbered the bus, and gaps at the old addresses would break every
// block.
func (s *scanResult) missingFromLayout() []npu.Device {
	for _, device := range s.Devices {
		if !slices.ContainsFunc(s.layout, func(known npu.Device) bool { return known.Address == device.Address }) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(s.layout), func(device npu.Device) bool {
		_, listed := s.Device(device.Address)
		// An unlisted chip is not missing if it or its parent is on the bus: its virtual functions have changed.
		return listed || s.functions[device.Address].isNPU || s.functions[device.Parent].isNPU
	})
}

// hasChipOfCard reports whether any chip of the card is on the bus. It uses the layout, because a chip without a
// driver does not say which card it is on.
func (s *scanResult) hasChipOfCard(card string) bool {
	return slices.ContainsFunc(s.layout, func(device npu.Device) bool {
		return device.Card() == card && s.functions[device.Address].isNPU
	})
}

// serialInLayout returns the serial that the last agent knew for the same kind of device at that address, if any.
func (s *scanResult) serialInLayout(device npu.Device) string {
	for _, known := range s.layout {
		if known.Address == device.Address && known.DeviceID == device.DeviceID {
			return known.Serial
		}
	}
	return ""
}
