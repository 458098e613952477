package npu

import "slices"

// BlockSizes are the numbers of chips, above one, that a model can span.
var BlockSizes = [...]int{2, 4, 8, 16, 32}

// Blocks says which block of each of the [BlockSizes] a device is in. Blocks are numbered from 0. A
// device that is in none has a negative number of its own, so that it matches no other device.
type Blocks [len(BlockSizes)]int

// assignBlocks cuts devices, which are in topology order, into blocks of each size. A block is a run
// of consecutive positions, which lets a claim name each member as position % size and so spares the
// scheduler a search. Only the closest runs of one product count: chips that empty slots leave
// further apart than that are in no block.
func assignBlocks(devices []Device) {
	for level, size := range BlockSizes {
		spreads := make([][]int, len(devices))
		closest := map[string][]int{}
		for first := 0; first+size <= len(devices); first++ {
			run, id := devices[first:first+size], kind(devices[first])
			if slices.ContainsFunc(run, func(d Device) bool { return kind(d) != id }) {
				continue
			}
			spreads[first] = spread(run)
			if closest[id] == nil || slices.Compare(spreads[first], closest[id]) < 0 {
				closest[id] = spreads[first]
			}
		}
		block, end := -1, 0
		for i := range devices {
			if i >= end && spreads[i] != nil && slices.Equal(spreads[i], closest[kind(devices[i])]) {
				block, end = block+1, i+size
			}
			if i < end {
				devices[i].Blocks[level] = block
			} else {
				devices[i].Blocks[level] = -1 - i
			}
		}
	}
}

// kind is the same for devices that may share a block: they are one product, divided in the same way.
func kind(d Device) string { return d.DeviceID + d.Partition() }

// spread ranks a set of devices. NUMA nodes come before bridges, because any number of bridges on one
// socket is closer than two sockets.
func spread(devices []Device) []int {
	numaNode := func(d Device) int { return d.NUMA }
	return []int{distinct(devices, Device.Card), distinct(devices, numaNode), distinct(devices, Device.Bridge)}
}

func distinct[K comparable](devices []Device, key func(Device) K) int {
	seen := map[K]bool{}
	for _, device := range devices {
		seen[key(device)] = true
	}
	return len(seen)
}
