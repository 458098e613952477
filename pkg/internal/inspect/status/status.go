// Package status works out which chips are free, held, faulty or withheld, and draws that.
package status

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/prose"
)

// State is what a chip is to a new pod.
type State string

// The states. A chip that is both faulty and held is faulty.
const (
	Free     State = "free"
	Held     State = "held"
	Faulty   State = "faulty"
	Withheld State = "withheld"
)

const (
	stateReady = "Ready"
	// maxLimitsLength bounds a text that a tenant can edit.
	maxLimitsLength = 40
)

// Fleet is the output of the command. All its text is printable.
type Fleet struct {
	Summary Counts `json:"summary"`
	Nodes   []Node `json:"nodes"`
	// Notes say what could not be read, and what follows from that.
	Notes []string `json:"notes,omitempty"`
}

// Counts sums up chips.
type Counts struct {
	NPUs     int `json:"npus"`
	Free     int `json:"free"`
	Held     int `json:"held"`
	Faulty   int `json:"faulty"`
	Withheld int `json:"withheld"`
	// LargestFreeShape is the size of the largest aligned block whose chips are all free.
	LargestFreeShape int `json:"largestFreeShape"`
}

// Node is one node's chips.
type Node struct {
	Name     string            `json:"name"`
	Product  string            `json:"product"`
	API      string            `json:"api"`
	Workload v1alpha1.Workload `json:"workload"`
	Driver   string            `json:"driverVersion"`
	// State is Ready, or one word for what needs attention. Message explains it.
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	Counts
	Chips []Chip `json:"chips"`
}

// Chip is one NPU.
type Chip struct {
	Name     string   `json:"name"`
	Position int      `json:"position"`
	Card     string   `json:"card"`
	State    State    `json:"state"`
	Reason   string   `json:"reason,omitempty"`
	Holders  []Holder `json:"holders,omitempty"`
}

// Holder is what has a chip.
type Holder struct {
	Kind      v1alpha1.HolderKind `json:"kind"`
	Namespace string              `json:"namespace,omitempty"`
	Name      string              `json:"name"`
	// Pods are those for which a claim is reserved.
	Pods []string `json:"pods,omitempty"`
	// Limits are what the pod's author asked for, if admission has converted that into the claim.
	Limits string `json:"limits,omitempty"`
	// Unprepared marks a claim that the scheduler has allocated and the node has not yet seen.
	Unprepared bool `json:"unprepared,omitempty"`
}

func (c *Counts) add(other Counts) {
	c.NPUs += other.NPUs
	c.Free += other.Free
	c.Held += other.Held
	c.Faulty += other.Faulty
	c.Withheld += other.Withheld
	c.LargestFreeShape = max(c.LargestFreeShape, other.LargestFreeShape)
}

// place identifies a chip. Its name holds its PCI address, which no other driver's device on the node has.
type place struct{ node, device string }

func allocations(claims []*resourcev1.ResourceClaim) map[place][]Holder {
	allocated := map[place][]Holder{}
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		holder := Holder{Kind: v1alpha1.HolderClaim, Namespace: claim.Namespace, Name: claim.Name, Unprepared: true}
		holder.Limits = prose.Shorten(prose.Printable(claim.Annotations[limits.Annotation]), maxLimitsLength)
		for _, user := range claim.Status.ReservedFor {
			if user.Resource == "pods" {
				holder.Pods = append(holder.Pods, prose.Printable(user.Name))
			}
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if at := (place{result.Pool, result.Device}); !ptr.Deref(result.AdminAccess, false) {
				allocated[at] = append(allocated[at], holder)
			}
		}
	}
	return allocated
}

func holdersOf(report *v1alpha1.RBLNNode, allocated map[place][]Holder) map[string][]Holder {
	holders := map[string][]Holder{}
	for _, device := range report.Status.Devices {
		holders[device.Name] = slices.Clone(allocated[place{report.Name, device.Name}])
	}
	for _, reported := range report.Status.Holders {
		holder := Holder{Kind: reported.Kind, Namespace: prose.Printable(reported.Namespace), Name: prose.Printable(reported.Name)}
		for _, device := range reported.Devices {
			if i := slices.IndexFunc(holders[device], func(h Holder) bool {
				return h.Kind == holder.Kind && h.Namespace == holder.Namespace && h.Name == holder.Name
			}); i >= 0 {
				holders[device][i].Unprepared = false
			} else {
				holders[device] = append(holders[device], holder)
			}
		}
	}
	return holders
}

func describe(seen survey.Node, allocated map[place][]Holder) Node {
	report := &seen.Report.Status
	state, message, closed := condition(seen)
	node := Node{
		Name: seen.Report.Name, Product: prose.Printable(report.Product), API: prose.Printable(string(report.API)),
		Driver: prose.Printable(report.DriverVersion), State: prose.Printable(state), Message: prose.Printable(message), Chips: []Chip{},
		Workload: cmp.Or(report.Workload, v1alpha1.WorkloadContainer),
	}
	holders, free := holdersOf(seen.Report, allocated), map[int]bool{}
	for _, device := range report.Devices {
		chip := Chip{
			Name: prose.Printable(device.Name), Position: int(device.Position), Card: prose.Printable(device.Card),
			Reason: prose.Printable(device.Reason), Holders: holders[device.Name],
		}
		switch {
		case seen.Faulty(device):
			chip.State = Faulty
			node.Faulty++
		case len(chip.Holders) > 0:
			chip.State = Held
			node.Held++
		case device.Free && !closed:
			chip.State = Free
			// A shape gets only whole chips, and only for containers.
			if node.Workload == v1alpha1.WorkloadContainer && device.PartitionMode == "" {
				free[chip.Position], node.LargestFreeShape = true, 1
			}
			node.Free++
		default:
			chip.State, chip.Reason = Withheld, cmp.Or(chip.Reason, "the node is "+node.State)
			node.Withheld++
		}
		node.Chips = append(node.Chips, chip)
	}
	node.NPUs = len(node.Chips)
	for _, blocks := range report.Blocks {
		size := int(blocks.NPUs)
		if size > node.LargestFreeShape && slices.ContainsFunc(blocks.Starts, func(start int32) bool { return allFree(free, int(start), size) }) {
			node.LargestFreeShape = size
		}
	}
	return node
}

func allFree(free map[int]bool, start, size int) bool {
	for offset := range size {
		if !free[start+offset] {
			return false
		}
	}
	return true
}

// condition sums a node up. It is closed if a new pod cannot have even the chips that it reports as free.
func condition(node survey.Node) (state, message string, closed bool) {
	if node.Doubt != "" {
		return string(node.Doubt), node.Doubt.Meaning(), true
	}
	conditions := node.Report.Status.Conditions
	cordoned := node.Object != nil && node.Object.Spec.Unschedulable
	if ready := meta.FindStatusCondition(conditions, v1alpha1.NodeReady); ready.Status != metav1.ConditionTrue {
		return ready.Reason, ready.Message, cordoned || ready.Reason == "NotPublished"
	}
	if degraded := meta.FindStatusCondition(conditions, v1alpha1.NodeDegraded); degraded != nil && degraded.Status == metav1.ConditionTrue {
		return degraded.Reason, degraded.Message, cordoned
	}
	if cordoned {
		return "Cordoned", "The node takes no new pods", true
	}
	return stateReady, "", false
}
