package drain

import (
	"fmt"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/prose"
)

func orWholeNode(names []string) []string {
	if len(names) == 0 {
		return []string{maintenance.WholeNode}
	}
	return names
}

// resolve turns what a user typed into an entry that keeps its meaning. That is never rblnN, which can move to another chip.
func resolve(rblnNode *v1alpha1.RBLNNode, name string) (maintenance.Entry, error) {
	typed := maintenance.Entry{Target: name}
	if typed.IsWholeNode() {
		return maintenance.Entry{Target: maintenance.WholeNode}, nil
	}
	for _, device := range rblnNode.Status.Devices {
		isChip := typed.Covers(v1alpha1.Device{Name: device.Name}) || name != "" && strings.EqualFold(name, device.MetricsName)
		switch {
		case isChip:
			return maintenance.Entry{Target: device.Name}, nil
		case typed.Covers(device):
			return maintenance.Entry{Target: device.Card}, nil
		}
	}
	return typed, fmt.Errorf("node %s reports no chip or card %q: 'kubectl rbln status %[1]s' lists its devices and cards",
		rblnNode.Name, name)
}

// entriesWithin returns the entries that must go for the named chip or card to be in service again. It fails if one of
// them also names other chips.
func entriesWithin(rblnNode *v1alpha1.RBLNNode, list maintenance.List, name string) (within maintenance.List, err error) {
	// A card that has been replaced is in no report, so an entry can always be named as it is listed.
	listed := slices.IndexFunc(list, func(entry maintenance.Entry) bool { return strings.EqualFold(entry.Target, name) })
	if listed >= 0 {
		within = append(within, list[listed])
	}
	wanted, err := resolve(rblnNode, name)
	switch {
	case err != nil && listed < 0:
		return nil, err
	case err != nil, wanted.IsWholeNode():
		return within, nil
	}
	isCard := slices.ContainsFunc(rblnNode.Status.Devices, func(device v1alpha1.Device) bool { return device.Card == wanted.Target })
	if listed >= 0 && isCard {
		return within, nil // A chip of the card that was drained by name has a reason of its own to stay out.
	}
	var wider maintenance.List
	for _, entry := range list {
		var inside, outside bool
		for _, device := range rblnNode.Status.Devices {
			inside = inside || entry.Covers(device) && wanted.Covers(device)
			outside = outside || entry.Covers(device) && !wanted.Covers(device)
		}
		switch {
		case inside && (outside || entry.IsWholeNode()):
			wider = append(wider, entry)
		case inside:
			within = within.With(entry)
		}
	}
	if len(within) == 0 && len(wider) > 0 {
		return nil, fmt.Errorf("%s is out of service as part of %s: return that, and drain again what must stay out", name, describe(wider))
	}
	return within, nil
}

func describe(list maintenance.List) string {
	var parts []string
	for _, entry := range list {
		part := prose.Printable(entry.Target)
		if entry.IsWholeNode() {
			part = "the whole node"
		}
		if entry.Reason != "" {
			part += " (" + entry.Reason + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}
