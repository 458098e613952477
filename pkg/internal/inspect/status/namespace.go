package status

import (
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/internal/prose"
)

// Of narrows the fleet to one namespace. It keeps the nodes on which the namespace holds a chip, and drops all other holders.
func (f Fleet) Of(namespace string) Fleet {
	narrowed := Fleet{Namespace: namespace, Nodes: []Node{}, Notes: f.Notes}
	for _, node := range f.Nodes {
		node.Chips = slices.Clone(node.Chips)
		for i := range node.Chips {
			chip := &node.Chips[i]
			chip.Holders = slices.DeleteFunc(slices.Clone(chip.Holders), func(h Holder) bool { return h.Namespace != namespace })
		}
		if slices.ContainsFunc(node.Chips, Chip.hasHolder) {
			narrowed.Nodes = append(narrowed.Nodes, node)
			narrowed.Summary.add(node.Counts)
		}
	}
	return narrowed
}

func (c Chip) hasHolder() bool { return len(c.Holders) > 0 }

// shownState is the chip's state in the map. Only [Fleet.Of] leaves a held chip without a holder.
func (c Chip) shownState() State {
	if c.State == Held && !c.hasHolder() {
		return heldByOthers
	}
	return c.State
}

// namespaceSentence begins the overview of a fleet that is narrowed to a namespace.
func (f Fleet) namespaceSentence() string {
	held := 0
	for _, node := range f.Nodes {
		for _, chip := range node.Chips {
			if chip.hasHolder() {
				held++
			}
		}
	}
	return fmt.Sprintf("Namespace %s holds %s on these nodes.\n", f.Namespace, prose.Count(held, "NPU"))
}
