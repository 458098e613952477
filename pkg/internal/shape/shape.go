// Package shape writes the claim for an aligned block of NPUs.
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
}

// productPattern keeps a product fit for an object's name and a CEL string.
var productPattern = regexp.MustCompile(`^RBLN-[A-Z0-9]{1,32}$`)

// Normal returns the shape as devices' attributes spell it, or says why no node could have it.
func (s Shape) Normal() (Shape, error) {
	s.Product, s.Family = strings.ToUpper(strings.TrimSpace(s.Product)), strings.ToLower(strings.TrimSpace(s.Family))
	switch {
	case s.NPUs != 1 && !slices.Contains(npu.BlockSizes[:], s.NPUs):
		return s, fmt.Errorf("a shape has 1, 2, 4, 8, 16 or 32 NPUs, not %d: take the next larger one, or write a claim with a plain count", s.NPUs)
	case s.Product != "" && s.Family != "":
		return s, errors.New("a product already has a family: give one of the two")
	case s.Product != "" && !productPattern.MatchString(s.Product):
		return s, fmt.Errorf("%q is not a product such as RBLN-CA25: 'kubectl get rblnnodes' lists the cluster's", s.Product)
	case !slices.Contains([]string{"", "atom", "rebel100"}, s.Family):
		return s, fmt.Errorf("%q is not a family: use atom or rebel100", s.Family)
	}
	return s, nil
}

// Name is the default name of the shape's template, such as npu-8 or npu-8-rbln-ca25.
func (s Shape) Name() string {
	return strings.TrimSuffix(fmt.Sprintf("npu-%d-%s", s.NPUs, strings.ToLower(s.Product+s.Family)), "-")
}

// Claim asks for a normal shape as one request for each place in a block. With a count, the scheduler
// would try every combination of the free chips before it gave up on a node; here each request has
// one candidate in a block. Every request is on the one DeviceClass, so that one quota counts them.
func (s Shape) Claim() resourceapi.DeviceClaim {
	driver := cmp.Or(s.Driver, rbln.DRADriver)
	attributes := fmt.Sprintf("device.attributes[%q]", driver)
	var claim resourceapi.DeviceClaim
	for place := range s.NPUs {
		request := &resourceapi.ExactDeviceRequest{DeviceClassName: driver}
		for _, expression := range s.expressions(attributes, place) {
			request.Selectors = append(request.Selectors, resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}})
		}
		claim.Requests = append(claim.Requests, resourceapi.DeviceRequest{Name: fmt.Sprintf("npu-%d", place), Exactly: request})
	}
	if s.NPUs > 1 {
		block := resourceapi.FullyQualifiedName(fmt.Sprintf("%s/block%d", driver, s.NPUs))
		claim.Constraints = []resourceapi.DeviceConstraint{{MatchAttribute: &block}}
	}
	return claim
}

// expressions select the chips that have one place in their blocks. The scheduler keeps only ten
// compiled expressions, so a large shape names a place by its four and by the chip within that.
func (s Shape) expressions(attributes string, place int) (expressions []string) {
	period := s.NPUs
	if period > 8 {
		expressions = append(expressions, fmt.Sprintf("%s.position %% %d / 4 == %d", attributes, period, place/4))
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
		expressions = append(expressions, strings.Join(terms, " && "))
	}
	return expressions
}
