package status

import (
	"cmp"
	"slices"

	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/maintenance"
)

// drainedMark stands in the map for a chip that is out of service and has no holder, so that work on it can begin.
const drainedMark = "d"

// markDrained notes which chips are out of service, and why. It changes no chip's State, and so no count.
func (n *Node) markDrained(info clusterinfo.Node) {
	list := maintenance.Parse(info.RBLNNode.Spec.OutOfService)
	if info.KubeNode != nil {
		list = list.WithReasons(info.KubeNode.Annotations)
	}
	for i, device := range info.RBLNNode.Status.Devices {
		entry, found := list.Find(device)
		if !found {
			continue
		}
		chip := &n.Chips[i]
		chip.Drained = true
		reason := "out of service: " + cmp.Or(entry.Reason, "no reason is known")
		if chip.State == Faulty {
			reason += "; " + chip.Reason
		}
		chip.Reason = reason
	}
}

func (c Chip) showsAsDrained() bool { return c.Drained && len(c.Holders) == 0 }

// drainedLegend explains the mark only where it is used.
func drainedLegend(nodes ...Node) string {
	if slices.ContainsFunc(nodes, func(n Node) bool { return slices.ContainsFunc(n.Chips, Chip.showsAsDrained) }) {
		return "   " + drainedMark + " drained"
	}
	return ""
}
