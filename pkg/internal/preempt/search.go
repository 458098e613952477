package preempt

import "slices"

// search looks for chips on one node, and evicts no pod whose priority is above the ceiling.
type search struct {
	Node
	priority int32
	ceiling  int64
	// chosen has the chips and the pods of the needs that have been met.
	chosen Choice
}

func (s *search) run() (Choice, bool) {
	s.chosen.Cost.Priority = nobody
	// One trial's slices are reused for the next block, because Rank tries every block of every node.
	var best, trial Choice
	var candidates []int
	for _, need := range s.Needs {
		found := false
		for _, block := range need.Blocks {
			candidates = s.appendObtainable(candidates[:0], block)
			if len(candidates) < need.Count {
				continue
			}
			trial.set(s.chosen)
			if s.take(&trial, candidates, need.Count) && (!found || trial.Cost.Compare(best.Cost) < 0) {
				best, trial, found = trial, best, true
			}
		}
		if !found {
			return Choice{}, false
		}
		s.chosen, best = best, s.chosen
	}
	return s.chosen, true
}

func (c *Choice) set(other Choice) {
	c.Chips = append(c.Chips[:0], other.Chips...)
	c.Victims = append(c.Victims[:0], other.Victims...)
	c.Leaving = append(c.Leaving[:0], other.Leaving...)
	c.Cost = other.Cost
}

// appendObtainable adds the chips of a block that are free, or whose pods can all be made to leave.
func (s *search) appendObtainable(chips, block []int) []int {
	for _, chip := range block {
		if s.Chips[chip].Unusable || slices.Contains(s.chosen.Chips, chip) {
			continue
		}
		if !slices.ContainsFunc(s.holders(chip), s.mustStay) {
			chips = append(chips, chip)
		}
	}
	return chips
}

func (s *search) holders(chip int) []int {
	if claim := s.Chips[chip].Claim; claim != NoClaim {
		return s.Claims[claim].Pods
	}
	return nil
}

func (s *search) mustStay(index int) bool {
	pod := s.Pods[index]
	if pod.Protected || pod.Priority >= s.priority {
		return true
	}
	return !pod.Leaving && int64(pod.Priority) > s.ceiling
}

// take adds count of the candidates to a choice, and reports whether the disruption budgets allow that.
// It reorders the candidates.
func (s *search) take(choice *Choice, candidates []int, count int) bool {
	if len(candidates) == count {
		for _, chip := range candidates {
			if !s.budgetsAllow(choice, chip) {
				return false
			}
			s.add(choice, chip)
		}
		return true
	}
	chipsOfClaim := make([]int, len(s.Claims))
	for _, chip := range candidates {
		if claim := s.Chips[chip].Claim; claim != NoClaim {
			chipsOfClaim[claim]++
		}
	}
	for missing := count; missing > 0; missing-- {
		next, found := s.cheapestChip(choice, candidates, chipsOfClaim, missing)
		if !found {
			return false
		}
		s.add(choice, candidates[next])
		candidates = slices.Delete(candidates, next, next+1)
	}
	return true
}

// cheapestChip returns the index of the candidate that costs the fewest evictions for each missing chip that its
// claim provides. So one large pod goes before many small ones, and a small one when little is missing.
func (s *search) cheapestChip(choice *Choice, candidates, chipsOfClaim []int, missing int) (cheapest int, found bool) {
	var best price
	for i, chip := range candidates {
		p := s.priceOf(choice, chip)
		if p.pods+p.leaving == 0 {
			return i, true
		}
		p.gain = min(chipsOfClaim[s.Chips[chip].Claim], missing)
		if (!found || p.isBelow(best)) && s.budgetsAllow(choice, chip) {
			cheapest, best, found = i, p, true
		}
	}
	return cheapest, found
}

// price is what one more chip adds to a choice's cost. gain counts the missing chips that come with it.
type price struct{ pods, chips, leaving, gain int }

func (p price) isBelow(other price) bool {
	if ours, theirs := p.pods*other.gain, other.pods*p.gain; ours != theirs {
		return ours < theirs
	}
	return p.chips < other.chips
}

func (s *search) priceOf(choice *Choice, chip int) (p price) {
	for _, index := range s.holders(chip) {
		switch pod := s.Pods[index]; {
		case choice.includes(index):
		case pod.Leaving:
			p.leaving++
		default:
			p.pods++
			p.chips += pod.Chips
		}
	}
	return p
}

func (c *Choice) includes(pod int) bool {
	return slices.Contains(c.Victims, pod) || slices.Contains(c.Leaving, pod)
}

// budgetsAllow reports whether the chip's holders can be evicted together with the choice's victims.
func (s *search) budgetsAllow(choice *Choice, chip int) bool {
	holders := s.holders(chip)
	for _, index := range holders {
		budget := s.Pods[index].Budget
		if budget == nil || s.Pods[index].Leaving {
			continue
		}
		evictions := 0
		for other, pod := range s.Pods {
			goes := slices.Contains(holders, other) || slices.Contains(choice.Victims, other)
			if goes && pod.Budget == budget && !pod.Leaving {
				evictions++
			}
		}
		if evictions > budget.Allowed {
			return false
		}
	}
	return true
}

func (s *search) add(choice *Choice, chip int) {
	choice.Chips = append(choice.Chips, chip)
	for _, index := range s.holders(chip) {
		switch pod := s.Pods[index]; {
		case choice.includes(index):
		case pod.Leaving:
			choice.Leaving = append(choice.Leaving, index)
			choice.Cost.Leaving++
		default:
			choice.Victims = append(choice.Victims, index)
			choice.Cost.Priority = max(choice.Cost.Priority, int64(pod.Priority))
			choice.Cost.Pods++
			choice.Cost.Chips += pod.Chips
		}
	}
}
