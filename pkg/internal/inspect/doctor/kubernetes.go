package doctor

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/shape"
)

// lacksPatch reports whether a release is an earlier patch of the same minor release as fixed. A provider's suffix is
// ignored.
func lacksPatch(release, fixed string) bool {
	have, err := version.ParseGeneric(release)
	want := version.MustParseGeneric(fixed)
	return err == nil && have.Major() == want.Major() && have.Minor() == want.Minor() && have.Patch() < want.Patch()
}

// checkReleases warns of Kubernetes releases with known DRA bugs. No API tells the scheduler's release, so the API
// server's release stands in for it.
func (c *checker) checkReleases() {
	if !c.usesDRA() {
		return
	}
	for fixed, bug := range map[string]string{
		"1.34.4": "the scheduler can give one device to two claims. The agent refuses the second, whose pod does not start",
		"1.37.1": "a DeviceTaintRule with no selector matches every device",
	} {
		if lacksPatch(c.ServerVersion, fixed) {
			c.add(diagnosis{
				severity: Warning,
				check:    "kubernetes-release",
				problem:  "On Kubernetes " + c.ServerVersion + " " + bug,
				fix:      "Upgrade the control plane to " + fixed + " or later.",
			}, "", "")
		}
	}
	for _, node := range c.Nodes {
		if node.KubeNode == nil || node.RBLNNode.Spec.API != v1alpha1.APIDRA {
			continue
		}
		if lacksPatch(node.KubeNode.Status.NodeInfo.KubeletVersion, "1.34.2") {
			c.add(diagnosis{
				severity: Warning,
				check:    "kubernetes-release",
				problem:  "The kubelet can deadlock once its connection to a DRA driver has been idle for 30 minutes",
				fix:      "Upgrade the kubelet to 1.34.2 or later. Until then, restart it when pods with claims hang.",
			}, subject("node", node.RBLNNode), node.KubeNode.Status.NodeInfo.KubeletVersion)
		}
	}
}

// checkCounts warns of claims with a large plain count. Before Kubernetes 1.36, the scheduler tries every ordering of a
// node's free chips before it finds that they are too few.
func (c *checker) checkCounts() {
	server, err := version.ParseGeneric(c.ServerVersion)
	if err != nil || server.AtLeast(version.MajorMinor(1, 36)) {
		return
	}
	var largest int64
	for _, node := range c.Nodes {
		if node.RBLNNode.Spec.API == v1alpha1.APIDRA {
			largest = max(largest, int64(len(node.RBLNNode.Status.Devices)))
		}
	}
	check := func(name string, claim resourcev1.DeviceClaim) {
		count := shape.PlainCount(claim, c.IsNPUClass)
		// The search is longest on a node that has as many free chips as possible, but still too few.
		worstFree := min(count-1, largest)
		if worstFree >= shape.MaxPlainCount {
			c.add(diagnosis{
				severity: Warning,
				check:    "large-count",
				problem: "On a node that is a few chips short, these can stall the scheduler for up to 10 seconds while all " +
					"other pods wait",
				fix: "Ask with limits, or for a shape such as 'kubectl rbln claim --npus 16' prints, " +
					"or upgrade to Kubernetes 1.36.",
			}, name, fmt.Sprint("a plain count of ", count))
		}
	}
	for _, template := range c.Templates {
		check(subject("resourceclaimtemplate", template), template.Spec.Spec.Devices)
	}
	for _, claim := range c.Claims {
		// A pod's own claim is allocated only once, so it cannot stall the scheduler after that.
		if claim.Status.Allocation == nil || metav1.GetControllerOf(claim) == nil {
			check(subject("resourceclaim", claim), claim.Spec.Devices)
		}
	}
}
