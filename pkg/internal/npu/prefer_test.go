package npu_test

import (
	"flag"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"rbln-npu-operator/pkg/internal/npu"
)

func TestMain(m *testing.M) {
	// Before the flags are parsed, so that -rapid.seed and -rapid.checks still choose others.
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "500") != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

func chip(position, numa, bridge, card int) npu.Device {
	return npu.Device{
		Address: npu.Address(fmt.Sprintf("0000:%02x:00.0", position)), Position: position, NUMA: numa,
		Bridges: []npu.Address{"port", npu.Address(fmt.Sprint("switch", bridge))}, Serial: fmt.Sprint("card", card),
	}
}

// server has 8 cards of 4 chips, 2 cards to a bridge and 2 bridges to a NUMA node.
func server() (devices []npu.Device) {
	for i := range 32 {
		devices = append(devices, chip(i, i/16, i/8, i/4))
	}
	return devices
}

func pick(devices []npu.Device, mask uint) (set npu.Set) {
	for i, device := range devices {
		if mask>>i&1 == 1 {
			set = append(set, device.Address)
		}
	}
	return set
}

// rank is the documented order: cards, bridges, NUMA nodes, and then whole cards left free.
func rank(devices []npu.Device, available, chosen npu.Set) []int {
	cards, bridges, numa, spoiled := map[string]bool{}, map[string]bool{}, map[int]bool{}, map[string]bool{}
	for _, d := range devices {
		if chosen.Has(d.Address) {
			cards[d.Serial], bridges[string(d.Bridges[1])], numa[d.NUMA] = true, true, true
		}
		if chosen.Has(d.Address) || !available.Has(d.Address) {
			spoiled[d.Serial] = true
		}
	}
	return []int{len(cards), len(bridges), len(numa), len(spoiled)}
}

func TestPreferMatchesExhaustiveSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var devices []npu.Device
		var numa, bridge, card int
		for i, step := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 0, 1, 1, 2, 3}), 4, 11).Draw(t, "steps") {
			card, bridge, numa = card+min(step, 1), bridge+step/2, numa+step/3
			devices = append(devices, chip(i, numa, bridge, card))
		}
		all := uint(1)<<len(devices) - 1
		mask := rapid.UintRange(0, all)
		free := all &^ (mask.Draw(t, "a") & mask.Draw(t, "b"))
		must := free & mask.Draw(t, "c") & mask.Draw(t, "d") & mask.Draw(t, "e")
		size := rapid.IntRange(bits.OnesCount(must), bits.OnesCount(free)).Draw(t, "size")
		available, required := pick(devices, free), pick(devices, must)

		got := npu.Prefer(devices, available, required, size)
		if len(got) != size || !available.Contains(got) || !got.Contains(required) {
			t.Fatalf("chose %v", got)
		}
		for other := range all + 1 {
			if other&^free != 0 || must&^other != 0 || bits.OnesCount(other) != size {
				continue
			}
			if better := pick(devices, other); slices.Compare(rank(devices, available, better), rank(devices, available, got)) < 0 {
				t.Fatalf("chose %v, but %v is better", got, better)
			}
		}
	})
}

func TestPrefer(t *testing.T) {
	devices := server()
	for name, test := range map[string]struct {
		free, must uint
		size       int
		want       uint
	}{
		"a whole card, not the rest of a used one": {free: 0xfffffffe, size: 4, want: 0xf0},
		"the rest of a used card":                  {free: 0xffff7fff, size: 3, want: 0x7000},
		"a card beside a used one":                 {free: 0xff0fffff, size: 4, want: 0xf0000},
		"the free NUMA node":                       {free: 0xfffffffe, size: 16, want: 0xffff0000},
		"around a required chip":                   {free: 0xffffffff, must: 0x200, size: 4, want: 0xf00},
		"more than there are":                      {free: 0x11, size: 3, want: 0x11},
		"fewer than are required":                  {free: 0xff, must: 0x300, size: -1, want: 0x300},
	} {
		if got, want := npu.Prefer(devices, pick(devices, test.free), pick(devices, test.must), test.size), pick(devices, test.want); !got.Equal(want) {
			t.Errorf("%s: chose %v, want %v", name, got, want)
		}
	}
	if got := npu.Prefer(nil, npu.Set{"0000:ff:00.0"}, nil, 1); len(got) != 1 {
		t.Errorf("of one unknown device, chose %v", got)
	}
}

func BenchmarkPrefer16Of32(b *testing.B) {
	devices := server()
	available := pick(devices, 0xffffffff)
	for b.Loop() {
		npu.Prefer(devices, available, nil, 16)
	}
}
