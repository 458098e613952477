package shape

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/internal/npu"
)

// MaxNPUs is the most devices that Kubernetes allocates to one claim.
const MaxNPUs = resourceapi.AllocationResultsMaxSize

// These name the two alternatives of a request that prefers to be near the set's other blocks.
const (
	near = "near"
	far  = "far"
)

// Set is any number of NPUs on one node, made of aligned blocks.
type Set struct {
	// Blocks has the size of each block, largest first.
	Blocks []int
	// Together prefers blocks that all lie in one larger block.
	Together bool
	// Driver names the DRA driver, and Class the DeviceClass.
	Driver, Class string
	// Product or Family, if set, narrows the choice.
	Product, Family string
}

// FewestBlocks splits a number of NPUs into as few blocks as possible: 7 is 4, 2 and 1.
func FewestBlocks(npus int) (blocks []int) {
	for size := MaxNPUs; size >= 1; size /= 2 {
		for ; npus >= size; npus -= size {
			blocks = append(blocks, size)
		}
	}
	return blocks
}

// SmallestBlocks splits a number of NPUs into single chips, or else into the smallest blocks that the
// scheduler still places quickly: 16 is eight pairs.
func SmallestBlocks(npus int) []int {
	blocks := FewestBlocks(npus)
	for len(blocks) < min(npus, MaxPlainCount) {
		half := blocks[0] / 2
		blocks = append(blocks[1:], half, half)
		slices.SortFunc(blocks, func(a, b int) int { return b - a })
	}
	return blocks
}

// Request names the request for one NPU of a set. The NPUs are numbered from 0, block after block.
func Request(index int) string { return fmt.Sprintf("npu-%d", index) }

// Claim returns a claim with one request for each place in each block, so that each request has only one candidate in a
// block. With a count instead, the scheduler would try every ordering of the free chips before it gave up on a node.
func (s Set) Claim() resourceapi.DeviceClaim {
	var claim resourceapi.DeviceClaim
	var firstRequests []int
	for _, size := range s.Blocks {
		firstRequests = append(firstRequests, len(claim.Requests))
		var members []string
		for place := range size {
			name := Request(len(claim.Requests))
			members = append(members, name)
			claim.Requests = append(claim.Requests, resourceapi.DeviceRequest{
				Name:    name,
				Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: s.Class, Selectors: s.selectors(size, place)},
			})
		}
		if len(s.Blocks) == 1 {
			members = nil // A constraint that names no request holds for all.
		}
		if size > 1 {
			claim.Constraints = append(claim.Constraints, s.sameValue(blockAttribute(size), members...))
		}
	}
	if s.Together && len(s.Blocks) > 1 {
		s.preferTogether(&claim, firstRequests)
	}
	return claim
}

// preferTogether gives the first request of each block two alternatives. The "near" alternatives must all be in one
// block of the next larger size, and the "far" alternatives may be anywhere. A hard constraint would not do, because a
// node with 12 chips has no block of 16.
func (s Set) preferTogether(claim *resourceapi.DeviceClaim, firstRequests []int) {
	var allNear []string
	for i, index := range firstRequests {
		request := &claim.Requests[index]
		request.FirstAvailable = []resourceapi.DeviceSubRequest{
			{Name: near, DeviceClassName: s.Class, Selectors: request.Exactly.Selectors},
			{Name: far, DeviceClassName: s.Class, Selectors: request.Exactly.Selectors},
		}
		request.Exactly = nil
		allNear = append(allNear, request.Name+"/"+near)
		if i > 0 {
			// No two chips have the same position, so this constraint forbids a far block beside a near first block.
			// The scheduler therefore tries every enclosing block before it settles for the far alternatives.
			claim.Constraints = append(claim.Constraints, s.sameValue("position", allNear[0], request.Name+"/"+far))
		}
	}
	holdsAll := func(size int) bool { return size >= len(claim.Requests) }
	enclosing := npu.BlockSizes[slices.IndexFunc(npu.BlockSizes[:], holdsAll)]
	claim.Constraints = append(claim.Constraints, s.sameValue(blockAttribute(enclosing), allNear...))
}

func blockAttribute(size int) string { return fmt.Sprintf("block%d", size) }

func (s Set) sameValue(attribute string, requests ...string) resourceapi.DeviceConstraint {
	return resourceapi.DeviceConstraint{
		Requests: requests, MatchAttribute: new(resourceapi.FullyQualifiedName(s.Driver + "/" + attribute)),
	}
}

// selectors returns the selectors for the chips that have the given place in their blocks of the given size. The
// scheduler keeps only ten compiled expressions, so a large claim names a place with two expressions that many requests
// share: the run of four chips, and the chip within that run.
func (s Set) selectors(size, place int) (selectors []resourceapi.DeviceSelector) {
	attributes := fmt.Sprintf("device.attributes[%q]", s.Driver)
	add := func(expression string) {
		selectors = append(selectors, resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}})
	}
	period := size
	eightAmongOthers := size == 8 && len(s.Blocks) > 1
	if size > 8 || eightAmongOthers {
		add(fmt.Sprintf("%s.position %% %d / 4 == %d", attributes, size, place/4))
		period = 4
	}
	var terms []string
	if period > 1 {
		terms = append(terms, fmt.Sprintf("%s.position %% %d == %d", attributes, period, place%period))
	}
	if s.Product != "" {
		terms = append(terms, fmt.Sprintf("%s.product == %q", attributes, s.Product))
	}
	if s.Family != "" {
		terms = append(terms, fmt.Sprintf("%s.family == %q", attributes, s.Family))
	}
	if len(terms) > 0 {
		add(strings.Join(terms, " && "))
	}
	return selectors
}
