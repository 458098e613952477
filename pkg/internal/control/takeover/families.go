package takeover

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/rbln"
)

// isFamilyDriver reports whether an RBLNDriver is one of the two that the vendor's charts 0.6 and 0.7 make unasked.
func isFamilyDriver(driver v1alpha1.RBLNDriver) bool {
	family := driver.Spec.NodeSelector[config.FamilyLabel]
	return (family == "atom" || family == "rebel100") && driver.Name == rbln.Driver+"-"+family
}

// familyDriverProblem says why the same values would give a node another RBLNDriver than they do in the vendor's chart. Our
// chart makes a family's driver only if the values name it, and makes the default driver unless they say otherwise.
// Nobody has asked for such a change, so it stops the takeover on an idle node too.
func (planned plannedUpgrade) familyDriverProblem(node *corev1.Node) string {
	owner := node.Labels[driverpool.OwnerLabel]
	if theirs := driverNamed(planned.vendorDrivers, owner); theirs != nil {
		if !isFamilyDriver(*theirs) || driverNamed(planned.drivers, owner) != nil {
			return ""
		}
		return fmt.Sprintf("would lose RBLNDriver %s, which this chart makes only if the values name it: "+
			"keep driver.enabled, and set driver.instances.%s.image.tag to %q",
			owner, strings.TrimPrefix(owner, rbln.Driver+"-"), theirs.Spec.Version)
	}
	fallback := driverNamed(planned.drivers, rbln.Driver)
	fallbackIsNew := fallback != nil && driverNamed(planned.vendorDrivers, rbln.Driver) == nil
	leftWithoutDriver := owner == "" && node.Labels[rbln.DeployPrefix+"driver"] == "true" &&
		slices.ContainsFunc(planned.vendorDrivers, isFamilyDriver)
	if fallbackIsNew && leftWithoutDriver && driverpool.KeepsOwner(node, planned.drivers, fallback) {
		return fmt.Sprintf("gets no driver from the vendor's release, and would get version %s from RBLNDriver %s: "+
			"set driver.deployDefault=false", fallback.Spec.Version, fallback.Name)
	}
	return ""
}
