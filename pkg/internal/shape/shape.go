// Package shape writes claims for aligned blocks of NPUs, which the scheduler can answer without a long search.
package shape

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Shape is a number of NPUs that lie as close together as their node allows.
type Shape struct {
	NPUs int
	// Product or Family, if set, narrows the choice.
	Product, Family string
	// Driver names the DRA driver and its DeviceClass. Empty means npu.rebellions.ai.
	Driver string
	NICs   NICs
}

// productPattern accepts only product names that are safe in an object's name and in a CEL string.
var productPattern = regexp.MustCompile(`^RBLN-[A-Z0-9]{1,32}$`)

// Normal returns the shape with its product and family spelled as in devices' attributes. It returns an error if no
// node could have the shape.
func (s Shape) Normal() (Shape, error) {
	s.Product, s.Family = strings.ToUpper(strings.TrimSpace(s.Product)), strings.ToLower(strings.TrimSpace(s.Family))
	switch {
	case s.NPUs != 1 && !slices.Contains(npu.BlockSizes[:], s.NPUs):
		return s, fmt.Errorf("a shape has 1, 2, 4, 8, 16 or 32 NPUs, not %d: "+
			"take the next larger one, or write a claim with a plain count", s.NPUs)
	case s.Product != "" && s.Family != "":
		return s, errors.New("a product already has a family: give one of the two")
	case s.Product != "" && !productPattern.MatchString(s.Product):
		return s, fmt.Errorf("%q is not a product such as RBLN-CA25: 'kubectl get rblnnodes' lists the cluster's", s.Product)
	case !slices.Contains([]string{"", "atom", "rebel100"}, s.Family):
		return s, fmt.Errorf("%q is not a family: use atom or rebel100", s.Family)
	}
	s.NICs.Class = strings.TrimSpace(s.NICs.Class)
	return s, s.NICs.check(s.NPUs, s.driver())
}

func (s Shape) driver() string { return cmp.Or(s.Driver, rbln.DRADriver) }

// Name is the default name of the shape's template, such as npu-8, npu-8-rbln-ca25 or npu-4-nic-2.
func (s Shape) Name() string {
	name := strings.TrimSuffix(fmt.Sprintf("npu-%d-%s", s.NPUs, strings.ToLower(s.Product+s.Family)), "-")
	if s.NICs.Count > 0 {
		name += fmt.Sprintf("-nic-%d", s.NICs.Count)
	}
	return name
}

// Claim returns the claim for a shape that Normal has returned. The NPUs' requests name the driver's own DeviceClass,
// whatever the product or family.
func (s Shape) Claim() resourceapi.DeviceClaim {
	claim := Set{Blocks: []int{s.NPUs}, Driver: s.driver(), Class: s.driver(), Product: s.Product, Family: s.Family}.Claim()
	if s.NICs.Count > 0 {
		s.NICs.addTo(&claim)
	}
	return claim
}
