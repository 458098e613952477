package why

import "slices"

// maxMatchings bounds the work on one node. A count needs four matchings and a shape a few dozen;
// only a pod with many constraints comes near.
const maxMatchings = 400

// nodeRequest is a request on one node.
type nodeRequest struct {
	*request
	need       int
	candidates []int
	// culprit is the selector that left no candidate.
	culprit string
}

// binding is a constraint on one node: groups has each chip's index in values.
type binding struct {
	*constraint
	values []string
	groups []int
}

const (
	inNoGroup  = -1
	inAnyGroup = -2 // the chip is not published, so its value is unknown
)

// matcher asks whether nodeRequests can have chips of their own. The scheduler's allocator tries every
// order of the chips before it gives up; a bipartite matching decides the same in polynomial time.
type matcher struct {
	chips        []*chip
	nodeRequests []nodeRequest
	// budget is negative once the search has been cut short, and then no result holds.
	budget int
}

// choices has, for each nodeRequest, the chips that it may take.
type choices [][]int

func (p *matcher) choices(allowed func(*chip, *request) bool) choices {
	all := make(choices, len(p.nodeRequests))
	for i, w := range p.nodeRequests {
		all[i] = slices.DeleteFunc(slices.Clone(w.candidates), func(c int) bool { return !allowed(p.chips[c], w.request) })
	}
	return all
}

// narrow keeps a constraint's nodeRequests within one group.
func (p *matcher) narrow(from choices, b binding, group int) choices {
	narrowed := slices.Clone(from)
	for i, w := range p.nodeRequests {
		if slices.Contains(w.constraints, b.constraint) {
			narrowed[i] = slices.DeleteFunc(slices.Clone(from[i]), func(c int) bool { return b.groups[c] != group && b.groups[c] != inAnyGroup })
		}
	}
	return narrowed
}

// search reports whether all nodeRequests can be met, trying each group for each constraint.
func (p *matcher) search(from choices, constraints []binding, need int) bool {
	if p.budget--; p.budget < 0 {
		return true
	}
	if p.match(from) < need {
		return false
	}
	if len(constraints) == 0 {
		return true
	}
	for group := range constraints[0].values {
		if p.search(p.narrow(from, constraints[0], group), constraints[1:], need) {
			return true
		}
	}
	return false
}

// match returns the most chips that the nodeRequests can have at once, by augmenting paths.
func (p *matcher) match(from choices) (matched int) {
	owners, visited := slices.Repeat([]int{-1}, len(p.chips)), make([]bool, len(p.chips))
	var take func(w int) bool
	take = func(w int) bool {
		for _, c := range from[w] {
			if owners[c] < 0 {
				owners[c] = w
				return true
			}
		}
		for _, c := range from[w] {
			if !visited[c] && owners[c] != w {
				visited[c] = true
				if take(owners[c]) {
					owners[c] = w
					return true
				}
			}
		}
		return false
	}
	for i, w := range p.nodeRequests {
		if w.admin { // takes nothing from the others
			matched += min(w.need, len(from[i]))
			continue
		}
		for range w.need {
			if clear(visited); !take(i) {
				break
			}
			matched++
		}
	}
	return matched
}

func (p *matcher) distinct(from choices) int {
	return len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(from...)))))
}

// obstacles describes those among the choices that cannot be had.
func (p *matcher) obstacles(from choices) []string {
	texts := map[*chip]string{}
	for i, w := range p.nodeRequests {
		for _, c := range from[i] {
			if chip := p.chips[c]; !chip.usable(w.request) {
				texts[chip] = chip.obstacle(w.request)
			}
		}
	}
	return describe(slices.DeleteFunc(slices.Clone(p.chips), func(c *chip) bool { return texts[c] == "" }), func(c *chip) string { return texts[c] })
}
