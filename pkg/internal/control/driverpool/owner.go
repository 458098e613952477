package driverpool

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// validateOwnership says why a driver cannot be given nodes.
func validateOwnership(driver *v1alpha1.RBLNDriver) error {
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

// contains reports whether the map `all` has every key and value of the map `some`.
func contains(all, some map[string]string) bool {
	return labels.SelectorFromValidatedSet(some).Matches(labels.Set(all))
}

// chooseOwner returns the driver with the most specific selector. Where several drivers tie, it returns their names
// too, and the current owner stays if its selector still matches. current may be nil.
func chooseOwner(
	nodeLabels map[string]string, drivers []v1alpha1.RBLNDriver, current *v1alpha1.RBLNDriver,
) (owner *v1alpha1.RBLNDriver, tied []string) {
	if current != nil && validateOwnership(current) != nil {
		return current, nil // A mistake in a selector must not hand the nodes to another driver.
	}
	var matches []*v1alpha1.RBLNDriver
	for i := range drivers {
		driver := &drivers[i]
		if driver.DeletionTimestamp == nil && validateOwnership(driver) == nil && contains(nodeLabels, driver.Spec.NodeSelector) {
			matches = append(matches, driver)
		}
	}
	for _, match := range matches {
		selector := match.Spec.NodeSelector
		isMoreSpecific := func(other *v1alpha1.RBLNDriver) bool {
			return len(other.Spec.NodeSelector) > len(selector) && contains(other.Spec.NodeSelector, selector)
		}
		if !slices.ContainsFunc(matches, isMoreSpecific) {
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
