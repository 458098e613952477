package doctor

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/shape"
)

// before says whether a release is in the minor release of fixed, and older. A provider's suffix does not count.
func before(release, fixed string) bool {
	have, err := version.ParseGeneric(release)
	want := version.MustParseGeneric(fixed)
	return err == nil && have.Major() == want.Major() && have.Minor() == want.Minor() && have.Patch() < want.Patch()
}

// checkReleases takes the API server's release for the scheduler's, which no API tells.
func (e *checker) checkReleases() {
	if !e.usesDRA() {
		return
	}
	for fixed, bug := range map[string]string{
		"1.34.4": "the scheduler can give one device to two claims. The agent refuses the second, whose pod does not start",
		"1.37.1": "a DeviceTaintRule with no selector matches every device",
	} {
		if before(e.ServerVersion, fixed) {
			e.add(diagnosis{Warning, "kubernetes-release", "On Kubernetes " + e.ServerVersion + " " + bug, "Upgrade the control plane to " + fixed + " or later."}, "", "")
		}
	}
	for _, node := range e.Nodes {
		if node.Object != nil && node.Report.Spec.API == v1alpha1.APIDRA && before(node.Object.Status.NodeInfo.KubeletVersion, "1.34.2") {
			e.add(diagnosis{Warning, "kubernetes-release", "The kubelet can deadlock once its connection to a DRA driver has been idle for 30 minutes",
				"Upgrade the kubelet to 1.34.2 or later. Until then, restart it when pods with claims hang."},
				subject("node", node.Report), node.Object.Status.NodeInfo.KubeletVersion)
		}
	}
}

// checkCounts is for the releases whose scheduler tries every ordering of a node's free chips before it finds them too few.
func (e *checker) checkCounts() {
	server, err := version.ParseGeneric(e.ServerVersion)
	if err != nil || server.AtLeast(version.MajorMinor(1, 36)) {
		return
	}
	var largest int64
	for _, node := range e.Nodes {
		if node.Report.Spec.API == v1alpha1.APIDRA {
			largest = max(largest, int64(len(node.Report.Status.Devices)))
		}
	}
	check := func(name string, claim resourcev1.DeviceClaim) {
		if count := shape.PlainCount(claim, e.IsNPUClass); min(count-1, largest) >= shape.MaxPlainCount {
			e.add(diagnosis{Warning, "large-count", "On a node that is a few chips short, these can stall the scheduler for up to 10 seconds while all other pods wait",
				"Ask with limits, or for a shape such as 'kubectl rbln claim --npus 16' prints, or upgrade to Kubernetes 1.36."}, name, fmt.Sprint("a plain count of ", count))
		}
	}
	for _, template := range e.Templates {
		check(subject("resourceclaimtemplate", template), template.Spec.Spec.Devices)
	}
	for _, claim := range e.Claims {
		// A pod's own claim is allocated only once.
		if claim.Status.Allocation == nil || metav1.GetControllerOf(claim) == nil {
			check(subject("resourceclaim", claim), claim.Spec.Devices)
		}
	}
}
