// Package maintenance reads and changes a node's list of NPUs that are out of service. It does no I/O. The agent, the
// controller and the kubectl plugin all use it, so that they agree on which chips an entry names.
package maintenance

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// WholeNode is the entry that names every NPU of a node, also one that is fitted later.
	WholeNode = "all"
	// ReasonsAnnotation on a Node is a JSON object with a reason for each entry of the out-of-service annotation. The
	// reasons are kept apart from the list, because older agents would take their words for entries.
	ReasonsAnnotation = v1alpha1.OutOfServiceAnnotation + "-reasons"
	// MaxReason is the length of the longest reason, in bytes.
	MaxReason = 200
)

// Entry is a chip, a card or a whole node that is out of service.
type Entry struct {
	// Target is a device's name, a PCI address, a card's serial number or WholeNode.
	Target string
	// Reason is printable, and may be empty.
	Reason string
}

// Names reports whether the entry names the chip at that address on that card.
func (e Entry) Names(address npu.Address, card string) bool {
	// lspci leaves out the domain, and a serial that YAML took for a number has lost its zeros.
	names := []string{
		WholeNode, address.Name(), string(address), strings.TrimPrefix(string(address), "0000:"), card, strings.TrimLeft(card, "0"),
	}
	return e.Target != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, e.Target) })
}

// Covers reports whether the entry names a device of an RBLNNode.
func (e Entry) Covers(device v1alpha1.Device) bool {
	address, _ := npu.ParseName(device.Name) // A device with a malformed name can still match by its card.
	return e.Names(address, device.Card)
}

// IsWholeNode reports whether the entry names every NPU of the node.
func (e Entry) IsWholeNode() bool { return strings.EqualFold(e.Target, WholeNode) }

// List is what is out of service on one node. No target is in it twice.
type List []Entry

// Parse reads the text of the out-of-service annotation, which has no reasons.
func Parse(text string) (list List) {
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;\"'[]\ufeff", r) }
	for _, target := range strings.FieldsFunc(text, isSeparator) {
		list = list.With(Entry{Target: target})
	}
	return list
}

// WithReasons returns the list with the reasons that a Node's annotations give.
func (l List) WithReasons(annotations map[string]string) List {
	var reasons map[string]string
	_ = json.Unmarshal([]byte(annotations[ReasonsAnnotation]), &reasons) // The entries count without their reasons.
	list := slices.Clone(l)
	for i, entry := range list {
		list[i].Reason = prose.Shorten(prose.Printable(reasons[entry.Target]), MaxReason)
	}
	return list
}

// With returns the list with the entry, which replaces one of the same target.
func (l List) With(entry Entry) List {
	list := slices.Clone(l)
	if i := slices.IndexFunc(list, func(e Entry) bool { return strings.EqualFold(e.Target, entry.Target) }); i >= 0 {
		list[i] = entry
		return list
	}
	return append(list, entry)
}

// Find returns the first entry that names the device.
func (l List) Find(device v1alpha1.Device) (Entry, bool) {
	if i := slices.IndexFunc(l, func(e Entry) bool { return e.Covers(device) }); i >= 0 {
		return l[i], true
	}
	return Entry{}, false
}

// Covers reports whether an entry names the device.
func (l List) Covers(device v1alpha1.Device) bool {
	_, found := l.Find(device)
	return found
}

// CoversNode reports whether a node with these devices has no NPU in service.
func (l List) CoversNode(devices []v1alpha1.Device) bool {
	someInService := slices.ContainsFunc(devices, func(device v1alpha1.Device) bool { return !l.Covers(device) })
	return slices.ContainsFunc(l, Entry.IsWholeNode) || len(devices) > 0 && !someInService
}

// Annotations returns the Node's annotations that store the list. An empty value stands for no annotation.
func (l List) Annotations() map[string]string {
	var targets []string
	reasons := map[string]string{}
	for _, entry := range l {
		targets = append(targets, entry.Target)
		if entry.Reason != "" {
			reasons[entry.Target] = entry.Reason
		}
	}
	var encoded []byte
	if len(reasons) > 0 {
		encoded, _ = json.Marshal(reasons) // A map of strings always encodes.
	}
	return map[string]string{v1alpha1.OutOfServiceAnnotation: strings.Join(targets, ","), ReasonsAnnotation: string(encoded)}
}
