package inventory

import (
	"slices"

	"rbln-npu-operator/pkg/internal/npu"
)

// KeepPositions names, after [Inventory.Expect] and before the first scan, the devices and empty slots that
// the node had before. A device that has gone since keeps its position, so that the others keep theirs.
func (inv *Inventory) KeepPositions(layout []npu.Device) {
	inv.last.Store(&scanned{Snapshot: inv.Snapshot(), layout: layout})
}

// order numbers the devices, and leaves room for those of the layout that are missing.
func (s *scanned) order() {
	missing := s.missingFromLayout()
	emptySlots := map[npu.Address]bool{}
	all := s.Devices
	for _, device := range missing {
		device.Name, device.Node, device.IOMMUGroup, device.Obstacle = "", npu.Node{}, "", ""
		device.VFIO, device.Unbound, device.Problem = s.Passthrough, false, problemVanished
		// A whole card may have been taken out on purpose, and is no fault. One chip of a card cannot have been.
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

// missingFromLayout returns nothing on a node with a new address. The firmware may then have renumbered the
// bus, and gaps at the former addresses would break every block.
func (s *scanned) missingFromLayout() []npu.Device {
	for _, device := range s.Devices {
		if !slices.ContainsFunc(s.layout, func(known npu.Device) bool { return known.Address == device.Address }) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(s.layout), func(device npu.Device) bool {
		_, listed := s.Device(device.Address)
		// A chip that is on the bus and not listed has been divided anew, and so has the parent of a missing function.
		return listed || s.functions[device.Address].isNPU || s.functions[device.Parent].isNPU
	})
}

// hasChipOfCard goes by the layout, since a chip without a driver does not tell its card.
func (s *scanned) hasChipOfCard(card string) bool {
	return slices.ContainsFunc(s.layout, func(device npu.Device) bool {
		return device.Card() == card && s.functions[device.Address].isNPU
	})
}
