// Package status works out which chips are free, held, faulty or withheld, and draws that.
package status

import (
	"cmp"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/prose"
)

// State says whether a new pod can have a chip, and if not, why.
type State string

// These are the states of a chip. A chip that is both faulty and held counts as faulty.
const (
	Free     State = "free"
	Held     State = "held"
	Faulty   State = "faulty"
	Withheld State = "withheld"
	// heldByOthers is only drawn, in a fleet that is narrowed to one namespace.
	heldByOthers State = "held by others"
)

const (
	stateReady = "Ready"
	// maxLimitsLength bounds Holder.Limits, which comes from an annotation that a tenant can edit.
	maxLimitsLength = 40
)

// Fleet is the output of the command. All its text is printable.
type Fleet struct {
	// Namespace is set if the fleet is narrowed to one.
	Namespace string `json:"namespace,omitempty"`
	// DriverName names the DRA driver.
	DriverName string `json:"-"`
	Summary    Counts `json:"summary"`
	Nodes      []Node `json:"nodes"`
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
	// FreeWholeChips leaves virtual functions and the chips for virtual machines out of Free.
	FreeWholeChips int    `json:"-"`
	Chips          []Chip `json:"chips"`
}

// Chip is one NPU.
type Chip struct {
	Name     string   `json:"name"`
	Position int      `json:"position"`
	Card     string   `json:"card"`
	State    State    `json:"state"`
	Reason   string   `json:"reason,omitempty"`
	Holders  []Holder `json:"holders,omitempty"`
	// Drained says that the chip is out of service, whatever its State.
	Drained bool `json:"drained,omitempty"`
	// IdleSince is set for a held chip that does no work.
	IdleSince *metav1.Time `json:"idleSince,omitempty"`
}

// Holder is a claim, pod or other user that holds a chip.
type Holder struct {
	Kind      v1alpha1.HolderKind `json:"kind"`
	Namespace string              `json:"namespace,omitempty"`
	Name      string              `json:"name"`
	// Pods names the pods for which a claim is reserved.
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

// chipID identifies a chip among the DRA driver's devices.
type chipID struct{ node, device string }

// allocations returns the claims to which the scheduler has allocated each chip. Admin access holds no chip, and
// neither does another driver's device of the same name.
func allocations(claims []*resourcev1.ResourceClaim, driver string) map[chipID][]Holder {
	allocated := map[chipID][]Holder{}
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
			if result.Driver == driver && !ptr.Deref(result.AdminAccess, false) {
				id := chipID{result.Pool, result.Device}
				allocated[id] = append(allocated[id], holder)
			}
		}
	}
	return allocated
}

// holdersOf merges the scheduler's allocations with the holders that an RBLNNode lists, by device name.
func holdersOf(rblnNode *v1alpha1.RBLNNode, allocated map[chipID][]Holder) map[string][]Holder {
	holders := map[string][]Holder{}
	for _, device := range rblnNode.Status.Devices {
		holders[device.Name] = slices.Clone(allocated[chipID{rblnNode.Name, device.Name}])
		if namespace, pod, booked := strings.Cut(prose.Printable(device.BookedFor), "/"); booked {
			holders[device.Name] = append(holders[device.Name], Holder{Kind: v1alpha1.HolderPod, Namespace: namespace, Name: pod})
		}
	}
	for _, reported := range rblnNode.Status.Holders {
		holder := Holder{
			Kind: reported.Kind, Namespace: prose.Printable(reported.Namespace), Name: prose.Printable(reported.Name),
		}
		for _, device := range reported.Devices {
			i := slices.IndexFunc(holders[device], func(h Holder) bool {
				return h.Kind == holder.Kind && h.Namespace == holder.Namespace && h.Name == holder.Name
			})
			if i >= 0 {
				holders[device][i].Unprepared = false
			} else {
				holders[device] = append(holders[device], holder)
			}
		}
	}
	return holders
}

// describeNode works out the state of a node and of each of its chips.
func describeNode(info clusterinfo.Node, allocated map[chipID][]Holder) Node {
	status := &info.RBLNNode.Status
	state, message, unavailable := nodeState(info)
	node := Node{
		Name:     info.RBLNNode.Name,
		Product:  prose.Printable(status.Product),
		API:      prose.Printable(string(status.API)),
		Workload: cmp.Or(status.Workload, v1alpha1.WorkloadContainer),
		Driver:   prose.Printable(status.DriverVersion),
		State:    prose.Printable(state),
		Message:  prose.Printable(message),
		Chips:    []Chip{},
	}
	holders := holdersOf(info.RBLNNode, allocated)
	free := map[int]bool{}
	for _, device := range status.Devices {
		chip := Chip{
			Name: prose.Printable(device.Name), Position: int(device.Position), Card: prose.Printable(device.Card),
			Reason: prose.Printable(device.Reason), Holders: holders[device.Name],
		}
		if info.StaleReason == "" {
			chip.IdleSince = device.IdleSince
		}
		switch {
		case info.Faulty(device):
			chip.State = Faulty
			node.Faulty++
		case len(chip.Holders) > 0:
			chip.State = Held
			node.Held++
		case device.Free && !unavailable:
			chip.State = Free
			// A shape gets only whole chips, and only for containers.
			if node.Workload == v1alpha1.WorkloadContainer && device.PartitionMode == "" {
				free[chip.Position] = true
				node.LargestFreeShape = 1
			}
			node.Free++
		default:
			chip.State, chip.Reason = Withheld, cmp.Or(chip.Reason, "the node is "+node.State)
			node.Withheld++
		}
		node.Chips = append(node.Chips, chip)
	}
	node.NPUs, node.FreeWholeChips = len(node.Chips), len(free)
	for _, blocks := range status.Blocks {
		size := int(blocks.NPUs)
		isFree := func(start int32) bool { return allFree(free, int(start), size) }
		if size > node.LargestFreeShape && slices.ContainsFunc(blocks.Starts, isFree) {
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

// nodeState sums a node up in a word and a message. unavailable says that a new pod cannot have even the chips that
// the RBLNNode lists as free.
func nodeState(node clusterinfo.Node) (state, message string, unavailable bool) {
	if node.StaleReason != "" {
		return string(node.StaleReason), node.StaleReason.Meaning(), true
	}
	conditions := node.RBLNNode.Status.Conditions
	cordoned := node.RBLNNode.Spec.Cordoned
	if node.KubeNode != nil {
		cordoned = node.KubeNode.Spec.Unschedulable
	}
	if ready := meta.FindStatusCondition(conditions, v1alpha1.NodeReady); ready.Status != metav1.ConditionTrue {
		return ready.Reason, ready.Message, cordoned || ready.Reason == "NotPublished"
	}
	degraded := meta.FindStatusCondition(conditions, v1alpha1.NodeDegraded)
	if degraded != nil && degraded.Status == metav1.ConditionTrue {
		return degraded.Reason, degraded.Message, cordoned
	}
	if cordoned {
		return "Cordoned", "The node takes no new pods", true
	}
	return stateReady, "", false
}
