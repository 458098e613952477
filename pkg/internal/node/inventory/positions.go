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

// hasNewAddress reports whether the layout lacks one of the devices. The firmware may then have renumbered the bus.
func (s *scanResult) hasNewAddress() bool {
	return slices.ContainsFunc(s.Devices, func(device npu.Device) bool {
		return !slices.ContainsFunc(s.layout, func(known npu.Device) bool { return known.Address == device.Address })
	})
}

// missingFromLayout returns the devices of the layout that are no longer on the bus. It returns none if the node
// has a new address, because gaps at the old addresses would break every block.
func (s *scanResult) missingFromLayout() []npu.Device {
	if s.hasNewAddress() {
		return nil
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

// formerSerials returns the serials that the last agent knew for the devices that the driver has not brought up.
func (s *scanResult) formerSerials() map[npu.Address]string {
	if s.Passthrough || s.hasNewAddress() {
		return nil
	}
	serials := map[npu.Address]string{}
	for _, known := range s.layout {
		if device, _ := s.Device(known.Address); device.Name == "" && device.DeviceID == known.DeviceID {
			serials[known.Address] = known.Serial
		}
	}
	return serials
}
