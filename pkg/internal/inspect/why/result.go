package why

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// rank orders the nodes' results by how near the node is to taking the pod. A higher rank is nearer.
type rank int

const (
	// The pod as it is written will never run on the node.
	excluded rank = iota
	wrongAPI
	unmatched
	tooSmall
	// Someone must change the node.
	notReady
	tainted
	// The pod may get the node by waiting.
	busy
	fragmented
	chipsTainted
	upgrading
	// Nothing is known against the node.
	undecided
	fits
	// The scheduler gives up on all nodes.
	fatal
)

// nodeResult is the answer for one node. Between two nodes of the same rank, the node with the smaller shortfall is
// nearer. The shortfall is usually the number of NPUs that the node lacks.
type nodeResult struct {
	Answer
	rank      rank
	shortfall int
}

func refuse(r rank, reason Reason, summary, fix string, details ...string) nodeResult {
	return nodeResult{rank: r, Answer: Answer{Reason: reason, Summary: summary, Fix: fix, Details: details}}
}

func nearestFirst(a, b nodeResult) int {
	return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.shortfall, b.shortfall), cmp.Compare(a.Node, b.Node))
}

func tooLarge(node *corev1.Node, need, total int) nodeResult {
	result := refuse(tooSmall, TooFewFree,
		fmt.Sprintf("It needs %s on one node, and node %s has only %d that it could use, free or not.",
			npus(need), node.Name, total),
		"Ask for fewer, widen its selectors, or add a larger node: a pod cannot span nodes.")
	result.shortfall = need - total
	return result
}

func tooFew(node *corev1.Node, need, free, total int, details []string) nodeResult {
	result := refuse(busy, TooFewFree,
		fmt.Sprintf("Too few NPUs are free: it needs %d, and node %s has %d free of %d.", need, node.Name, free, total),
		fmt.Sprintf("Wait for %s to come free there, end a holder, or ask for fewer. "+
			"A pod of higher priority preempts the holders.", npus(need-free)), details...)
	result.shortfall = need - free
	return result
}
