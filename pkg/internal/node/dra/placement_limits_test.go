package dra

import (
	"fmt"
	"slices"
	"testing"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/sim"
)

func (s *server) byLimits(busy npu.Set, size int) npu.Set {
	return s.allocate(busy, limits.Template{Resource: rbln.Resource, NPUs: size, Placement: limits.Aligned}.Claim(rbln.DRADriver))
}

// at returns the chips at these positions.
func (s *server) at(positions ...int) npu.Set {
	var chips []npu.Address
	for _, device := range s.devices {
		if slices.Contains(positions, device.Position) {
			chips = append(chips, device.Address)
		}
	}
	return npu.NewSet(chips...)
}

func TestLimitsOfOtherSizesGetTheClosestChips(t *testing.T) {
	s := newServer(t, sim.CA25x8())
	for _, test := range []struct{ busy, want []int }{
		// The first free pair is on a card that has no third chip.
		{busy: []int{0, 1}, want: []int{4, 5, 6}},
		{busy: []int{0}, want: []int{1, 2, 3}},
		{busy: []int{0, 2}, want: []int{8, 9, 10, 11, 12, 13}},
		{busy: []int{0, 4}, want: []int{16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27}},
		// No card has three free chips, so the pod takes a pair and a single.
		{busy: []int{0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29}, want: []int{2, 3, 6}},
	} {
		if got, want := s.byLimits(s.at(test.busy...), len(test.want)), s.at(test.want...); !got.Equal(want) {
			t.Errorf("with %v in use, %d chips are %s, want %s", test.busy, len(test.want), got, want)
		}
	}
}

// The device plugin would run such a pod, though the node has no block of the next size.
func TestLimitsCanFillANodeOfAnySize(t *testing.T) {
	for _, cards := range []int{3, 7} {
		t.Run(fmt.Sprint(cards, " cards"), func(t *testing.T) {
			hardware := sim.CA25x8()
			hardware.Chips = hardware.Chips[:4*cards]
			s := newServer(t, hardware)
			for size := 4*cards - 4; size <= 4*cards; size++ {
				if got := s.byLimits(nil, size); len(got) != size {
					t.Errorf("a limit of %d got %s", size, got)
				}
			}
		})
	}
}

func TestAnyChipsNeedNoWholeBlock(t *testing.T) {
	s := newServer(t, sim.CA25x8())
	oneOfEachPair, onePairOfEachCard := s.at(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), s.at(0, 4, 8, 12, 16, 20, 24, 28)
	for size, busy := range map[int]npu.Set{8: oneOfEachPair, 16: onePairOfEachCard} {
		claim := limits.Template{Resource: rbln.Resource, NPUs: size, Placement: limits.Anywhere}.Claim(rbln.DRADriver)
		if got, aligned := s.allocate(busy, claim), s.byLimits(busy, size); len(got) != size || len(aligned) > 0 {
			t.Errorf("any %d chips are %s, and aligned ones %s", size, got, aligned)
		}
	}
}
