package npu_test

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"rbln-npu-operator/pkg/internal/npu"
)

// slots is a two-socket server with two cards to a bridge, and a card in each slot of the mask.
func slots(mask uint, chips int) (devices []npu.Device) {
	for i := range 8 * chips {
		if slot := i / chips; mask>>slot&1 == 1 {
			devices = append(devices, chip(i, slot/4, slot/2, slot))
		}
	}
	npu.Order(devices)
	return devices
}

func blocksOf(devices []npu.Device, size int) (blocks [][]npu.Device) {
	level := slices.Index(npu.BlockSizes[:], size)
	for _, d := range devices {
		if block := d.Blocks[level]; block == len(blocks) {
			blocks = append(blocks, []npu.Device{d})
		} else if block >= 0 {
			blocks[block] = append(blocks[block], d)
		}
	}
	return blocks
}

func starts(devices []npu.Device, size int) (positions []int) {
	for _, block := range blocksOf(devices, size) {
		positions = append(positions, block[0].Position)
	}
	return positions
}

func TestBlocks(t *testing.T) {
	mixed := slots(0xff, 1)
	mixed[0].DeviceID, mixed[1].DeviceID, mixed[2].DeviceID = "0x2130", "0x2130", "0x2130"
	npu.Order(mixed)
	shortCard := slices.Delete(server(), 1, 2)
	npu.Order(shortCard)
	for name, test := range map[string]struct {
		devices []npu.Device
		want    string // the first positions of the blocks of 4, 8, 16 and 32
	}{
		"a full server":           {slots(0xff, 4), "[0 4 8 12 16 20 24 28] [0 8 16 24] [0 16] [0]"},
		"the first slot empty":    {slots(0xfe, 4), "[0 4 8 12 16 20 24] [4 12 20] [12] []"},
		"one card to each bridge": {slots(0x55, 4), "[0 4 8 12] [0 8] [0] []"},
		"a card with three chips": {shortCard, "[3 7 11 15 19 23 27] [7 15 23] [15] []"},
		"cards of one chip":       {slots(0xfe, 1), "[3] [] [] []"},
		"two products":            {mixed, "[4] [] [] []"},
	} {
		d := test.devices
		if got := fmt.Sprint(starts(d, 4), starts(d, 8), starts(d, 16), starts(d, 32)); got != test.want {
			t.Errorf("%s: blocks start at %s, want %s", name, got, test.want)
		}
	}
}

// reach counts the NUMA nodes and the bridges of a mask of slots.
func reach(mask uint) (numa, bridges int) {
	return min(1, int(mask&0x0f)) + min(1, int(mask&0xf0)), bits.OnesCount((mask | mask>>1) & 0x55)
}

func TestBlocksAreTheClosestSetsWithAnySlotsEmpty(t *testing.T) {
	for _, chips := range []int{1, 4} {
		for filled := range uint(256) {
			devices := slots(filled, chips)
			for level, size := range npu.BlockSizes {
				cards := (size + chips - 1) / chips
				fewestNUMA, fewestBridges := 3, 5
				for mask := range uint(256) {
					if numa, bridges := reach(mask); mask&^filled == 0 && bits.OnesCount(mask) == cards {
						fewestNUMA, fewestBridges = min(fewestNUMA, numa), min(fewestBridges, bridges)
					}
				}
				blocks := blocksOf(devices, size)
				if (len(blocks) > 0) != (len(devices) >= size) {
					t.Fatalf("slots %08b of %d chips have %d blocks of %d", filled, chips, len(blocks), size)
				}
				for _, block := range blocks {
					var mask uint
					for _, d := range block {
						mask |= 1 << (d.Serial[len("card")] - '0')
					}
					numa, bridges := reach(mask)
					whole := len(block) == size && block[size-1].Position == block[0].Position+size-1
					// Across sockets, the set with the fewest bridges need not be consecutive.
					if !whole || bits.OnesCount(mask) != cards || numa != fewestNUMA || numa == 1 && bridges != fewestBridges {
						t.Fatalf("slots %08b of %d chips: a block of %d has %d chips in slots %08b", filled, chips, size, len(block), mask)
					}
				}
				values := map[int]bool{}
				for _, d := range devices {
					values[d.Blocks[level]] = true
				}
				if want := len(devices) - len(blocks)*(size-1); len(values) != want {
					t.Fatalf("slots %08b of %d chips: block%d has %d values, want %d", filled, chips, size, len(values), want)
				}
			}
		}
	}
}
