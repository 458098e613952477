package npu

import (
	"slices"
	"strconv"
)

// Bridge identifies the PCIe switch nearest to the root above the device, or its root port if there
// is none. Traffic between devices below one bridge does not pass the CPU.
func (d Device) Bridge() string {
	if len(d.Bridges) == 0 {
		return d.Root
	}
	return string(d.Bridges[min(1, len(d.Bridges)-1)])
}

// cost ranks a choice of devices, the most important term first. Every term is a sum over the cards,
// bridges and NUMA nodes that the choice touches, which is what lets Prefer solve it level by level.
type cost [8]int

const (
	cards = iota
	bridges
	numaNodes
	wholeCards // cards that were entirely available
	// The remaining terms give the best fit: taking from the parts with the fewest available devices keeps the
	// large parts for large jobs.
	availableOnCards
	availableOnBridges
	availableOnNUMANodes
	positions
)

func (c cost) plus(other cost) cost {
	for i := range c {
		c[i] += other[i]
	}
	return c
}

// choice is the cheapest way to take some number of devices. Its parts form a tree, so that joining
// two choices copies no list.
type choice struct {
	cost    cost
	address Address
	parts   [2]*choice
}

func (c *choice) collect(into []Address) []Address {
	if c == nil {
		return into
	}
	if c.address != "" {
		into = append(into, c.address)
	}
	return c.parts[1].collect(c.parts[0].collect(into))
}

// Prefer picks size of the available devices, including all the required ones: on the fewest cards,
// then the fewest bridges, then the fewest NUMA nodes, and then so as to leave whole cards free.
// devices is the whole node. The work is quadratic in their number. If size cannot be met, the
// answer is as close to it as the sets allow.
func Prefer(devices []Device, available, required Set, size int) Set {
	available = available.Union(required)
	devices = slices.Clone(devices)
	for _, address := range available {
		if !slices.ContainsFunc(devices, func(d Device) bool { return d.Address == address }) {
			devices = append(devices, Device{Address: address, NUMA: NoNUMA, Position: len(devices)})
		}
	}
	size = min(max(size, len(required)), len(available))
	s := search{available: available, required: required, size: size}
	return NewSet(s.best(devices, 0)[size].collect(nil)...)
}

type search struct {
	available, required Set
	size                int
}

// levels runs from the widest to the narrowest.
var levels = []struct {
	key func(Device) string
	// touched and available are the indexes of this level's terms in a cost.
	touched, available int
}{
	{func(d Device) string { return strconv.Itoa(d.NUMA) }, numaNodes, availableOnNUMANodes},
	{Device.Bridge, bridges, availableOnBridges},
	{Device.Card, cards, availableOnCards},
}

// best returns the cheapest choice among the devices for each count, or nil for a count that would
// leave out a required device.
func (s search) best(devices []Device, depth int) []*choice {
	table := []*choice{{}}
	if depth == len(levels) {
		for _, device := range devices {
			taken := &choice{address: device.Address, cost: cost{positions: device.Position}}
			if s.required.Has(device.Address) {
				table = s.join(table, []*choice{nil, taken})
			} else if s.available.Has(device.Address) {
				table = s.join(table, []*choice{{}, taken})
			}
		}
		return table
	}
	level := levels[depth]
	var keys []string
	parts := map[string][]Device{}
	for _, device := range devices {
		key := level.key(device)
		if parts[key] == nil {
			keys = append(keys, key)
		}
		parts[key] = append(parts[key], device)
	}
	for _, key := range keys {
		var partCost cost
		partCost[level.touched] = 1
		for _, device := range parts[key] {
			if s.available.Has(device.Address) {
				partCost[level.available]++
			}
		}
		if partCost[availableOnCards] == len(parts[key]) {
			partCost[wholeCards] = 1
		}
		part := s.best(parts[key], depth+1)
		for _, c := range part[1:] {
			if c != nil {
				c.cost = c.cost.plus(partCost)
			}
		}
		table = s.join(table, part)
	}
	return table
}

// join combines the tables of two parts of the node.
func (s search) join(left, right []*choice) []*choice {
	joined := make([]*choice, min(len(left)+len(right)-1, s.size+1))
	for i, l := range left {
		for j, r := range right {
			if l == nil || r == nil || i+j >= len(joined) {
				continue
			}
			sum := l.cost.plus(r.cost)
			if joined[i+j] == nil {
				joined[i+j] = &choice{}
			} else if slices.Compare(sum[:], joined[i+j].cost[:]) >= 0 {
				continue
			}
			*joined[i+j] = choice{cost: sum, parts: [2]*choice{l, r}}
		}
	}
	return joined
}
