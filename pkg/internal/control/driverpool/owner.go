package driverpool

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// validateClaim says why a driver cannot be given nodes.
func validateClaim(driver *v1alpha1.RBLNDriver) error {
	if len(driver.Name) > validation.LabelValueMaxLength {
		return fmt.Errorf("the name goes into a label: shorten it to %d characters", validation.LabelValueMaxLength)
	}
	for _, key := range []string{OwnerLabel, NodePoolLabel, deployDriverLabel} {
		if _, used := driver.Spec.NodeSelector[key]; used {
			return fmt.Errorf("nodeSelector uses %s, which the controller sets from the selectors: select on another label", key)
		}
	}
	return nil
}

// contains reports whether all has every pair of some.
func contains(all, some map[string]string) bool {
	return labels.SelectorFromValidatedSet(some).Matches(labels.Set(all))
}

// chooseOwner returns the driver with the most specific selector. Where several tie, it returns
// their names too, and the current owner, which may be nil, stays if it still matches.
func chooseOwner(nodeLabels map[string]string, drivers []v1alpha1.RBLNDriver, current *v1alpha1.RBLNDriver) (owner *v1alpha1.RBLNDriver, tied []string) {
	if current != nil && validateClaim(current) != nil {
		return current, nil // a mistake in a selector must not hand the nodes to another driver
	}
	var matches []*v1alpha1.RBLNDriver
	for i := range drivers {
		if driver := &drivers[i]; driver.DeletionTimestamp == nil && validateClaim(driver) == nil && contains(nodeLabels, driver.Spec.NodeSelector) {
			matches = append(matches, driver)
		}
	}
	for _, match := range matches {
		if !slices.ContainsFunc(matches, func(other *v1alpha1.RBLNDriver) bool {
			return len(other.Spec.NodeSelector) > len(match.Spec.NodeSelector) && contains(other.Spec.NodeSelector, match.Spec.NodeSelector)
		}) {
			owner, tied = match, append(tied, match.Name)
		}
	}
	if len(tied) < 2 {
		return owner, nil
	}
	slices.Sort(tied)
	if slices.Contains(matches, current) {
		return current, tied
	}
	return nil, tied
}
