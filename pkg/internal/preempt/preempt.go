// Package preempt chooses the pods that must give up their NPUs for a pod of higher priority. It does no I/O.
// Package control/preemption gathers its inputs and acts on its choice.
package preempt

import (
	"cmp"
	"math"
	"slices"
)

// Node is one node as a waiting pod sees it. Its chips, claims and pods refer to each other by index.
type Node struct {
	Chips  []Chip
	Claims []Claim
	Pods   []Pod
	// Needs is what the waiting pod asks for, in this node's chips. The largest need comes first.
	Needs []Need
}

// NoClaim is the Claim of a chip that is not allocated.
const NoClaim = -1

// Chip is one NPU.
type Chip struct {
	Claim int
	// Unusable says that the waiting pod cannot have the chip, whoever leaves.
	Unusable bool
}

// Claim is an allocated ResourceClaim. Its chips are free once all its pods have gone.
type Claim struct{ Pods []int }

// Pod is a pod that has a claim.
type Pod struct {
	Priority int32
	// Leaving says that the pod is terminating, and so needs no eviction. Protected says that it must be left alone.
	Leaving, Protected bool
	// Budget is the disruption budget that its eviction counts against, if any.
	Budget *Budget
	// Chips counts the chips of all its claims.
	Chips int
}

// Budget is a disruption budget. The pods that it covers point to the same one.
type Budget struct{ Allowed int }

// Need asks for a number of chips from one of some blocks. A shape has blocks of exactly that size. A plain count has
// one block, with all the chips that its selectors match.
type Need struct {
	Count  int
	Blocks [][]int
}

// Choice is a way to make room on a node.
type Choice struct {
	// Chips are for the waiting pod. Victims are the pods to evict from them, and Leaving the pods to wait for.
	Chips, Victims, Leaving []int
	Cost                    Cost
}

// IsFree reports whether the chips can be had now.
func (c Choice) IsFree() bool { return len(c.Victims)+len(c.Leaving) == 0 }

// Cost is the harm that a choice does. Its fields are in order of importance.
type Cost struct {
	// Priority is the highest among the victims.
	Priority int64
	// Pods counts the victims, Chips all the chips that they lose, and Leaving the pods to wait for.
	Pods, Chips, Leaving int
}

// nobody is the Priority of a choice without victims. It is below that of any pod.
const nobody = math.MinInt64

// Compare is negative if c is cheaper than other.
func (c Cost) Compare(other Cost) int {
	return cmp.Or(
		cmp.Compare(c.Priority, other.Priority), cmp.Compare(c.Pods, other.Pods),
		cmp.Compare(c.Chips, other.Chips), cmp.Compare(c.Leaving, other.Leaving),
	)
}

// Option is the cheapest choice on one node.
type Option struct {
	Node int
	Cost Cost
}

// Rank returns the nodes on which a pod of this priority can get its chips, cheapest first. Nodes of equal cost
// stay in their order.
func Rank(nodes []Node, priority int32) []Option {
	var options []Option
	for i, node := range nodes {
		if choice, found := Choose(node, priority); found {
			options = append(options, Option{Node: i, Cost: choice.Cost})
		}
	}
	slices.SortFunc(options, func(a, b Option) int { return cmp.Or(a.Cost.Compare(b.Cost), cmp.Compare(a.Node, b.Node)) })
	return options
}

// Choose returns the cheapest way for a pod of this priority to get its chips on one node.
//
// For one block the answer is exact. So it is for a plain count among pods that each have one claim of their own.
// Several needs are met one after the other, each as cheaply as it can be, since trying all combinations has no bound.
func Choose(node Node, priority int32) (Choice, bool) {
	for _, ceiling := range ceilings(node, priority) {
		s := search{Node: node, priority: priority, ceiling: ceiling}
		if choice, found := s.run(); found {
			return choice, true
		}
	}
	return Choice{}, false
}

// ceilings lists the values that the highest priority among the victims can have, lowest first.
func ceilings(node Node, priority int32) []int64 {
	all := []int64{nobody}
	for _, pod := range node.Pods {
		if pod.Priority < priority && !slices.Contains(all, int64(pod.Priority)) {
			all = append(all, int64(pod.Priority))
		}
	}
	slices.Sort(all)
	return all
}
