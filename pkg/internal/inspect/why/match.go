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
	// failedSelector is the selector that left no candidate.
	failedSelector string
}

// nodeConstraint is a constraint on one node. values has the distinct values of the constraint's attribute, and groups
// has the index in values for each chip.
type nodeConstraint struct {
	*constraint
	values []string
	groups []int
}

const (
	inNoGroup  = -1 // The chip is published without the attribute, so it cannot meet the constraint.
	inAnyGroup = -2 // The chip is not published, so its value is unknown.
)

// matcher asks whether nodeRequests can have chips of their own. The scheduler's allocator tries every
// order of the chips before it gives up; a bipartite matching decides the same in polynomial time.
type matcher struct {
	chips        []*chip
	nodeRequests []nodeRequest
	// budget is the number of matchings that search may still try. It is negative once the search has been cut short,
	// and the caller must then discard the result.
	budget int
}

// need is the number of chips that the nodeRequests need together.
func (m *matcher) need() (total int) {
	for _, req := range m.nodeRequests {
		total += min(req.need, 1<<31)
	}
	return total
}

// only returns a matcher for some of the nodeRequests, on the same chips.
func (m *matcher) only(keep func(nodeRequest) bool) *matcher {
	kept := slices.DeleteFunc(slices.Clone(m.nodeRequests), func(req nodeRequest) bool { return !keep(req) })
	return &matcher{chips: m.chips, nodeRequests: kept, budget: maxMatchings}
}

// choices has, for each nodeRequest, the chips that it may take.
type choices [][]int

func (m *matcher) choices(allowed func(*chip, *request) bool) choices {
	all := make(choices, len(m.nodeRequests))
	for i, req := range m.nodeRequests {
		all[i] = slices.DeleteFunc(slices.Clone(req.candidates), func(c int) bool { return !allowed(m.chips[c], req.request) })
	}
	return all
}

// narrow returns the choices that remain if the requests under a constraint must take their chips from one group.
func (m *matcher) narrow(from choices, grouped nodeConstraint, group int) choices {
	narrowed := slices.Clone(from)
	for i, req := range m.nodeRequests {
		if slices.Contains(req.constraints, grouped.constraint) {
			narrowed[i] = slices.DeleteFunc(slices.Clone(from[i]), func(c int) bool {
				return grouped.groups[c] != group && grouped.groups[c] != inAnyGroup
			})
		}
	}
	return narrowed
}

// search reports whether all nodeRequests can be met, trying each group for each constraint.
func (m *matcher) search(from choices, constraints []nodeConstraint, need int) bool {
	m.budget--
	if m.budget < 0 {
		return true
	}
	if m.match(from) < need {
		return false
	}
	if len(constraints) == 0 {
		return true
	}
	for group := range constraints[0].values {
		if m.search(m.narrow(from, constraints[0], group), constraints[1:], need) {
			return true
		}
	}
	return false
}

// match returns the most chips that the nodeRequests can have at once, by augmenting paths.
func (m *matcher) match(from choices) (matched int) {
	// owners has the index of the request that has taken each chip, or -1.
	owners := slices.Repeat([]int{-1}, len(m.chips))
	visited := make([]bool, len(m.chips))
	// take gives a request one more chip: a free chip, or else a chip whose owner can take another instead.
	var take func(req int) bool
	take = func(req int) bool {
		for _, c := range from[req] {
			if owners[c] < 0 {
				owners[c] = req
				return true
			}
		}
		for _, c := range from[req] {
			if !visited[c] && owners[c] != req {
				visited[c] = true
				if take(owners[c]) {
					owners[c] = req
					return true
				}
			}
		}
		return false
	}
	for i, req := range m.nodeRequests {
		if req.admin { // A request with admin access takes no chip from the other requests.
			matched += min(req.need, len(from[i]))
			continue
		}
		for range req.need {
			clear(visited)
			if !take(i) {
				break
			}
			matched++
		}
	}
	return matched
}

// distinct counts the chips that at least one request may take.
func (m *matcher) distinct(from choices) int {
	return len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(from...)))))
}

// obstacles describes the chips among the choices that their request cannot use.
func (m *matcher) obstacles(from choices) []string {
	texts := map[*chip]string{}
	for i, req := range m.nodeRequests {
		for _, c := range from[i] {
			if chip := m.chips[c]; !chip.usable(req.request) {
				texts[chip] = chip.obstacle(req.request)
			}
		}
	}
	blocked := slices.DeleteFunc(slices.Clone(m.chips), func(c *chip) bool { return texts[c] == "" })
	return describeObstacles(blocked, func(c *chip) string { return texts[c] })
}
