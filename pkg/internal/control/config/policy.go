package config

import (
	"cmp"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// AdmissionAnnotation is on the policy, and says whether the chart has the admission policy. The vendor's chart never sets it.
const AdmissionAnnotation = "rebellions.ai/admission-policy"

// ImageAnnotation is on the policy, and names the image that the chart gives the controller and the agents.
const ImageAnnotation = "rebellions.ai/operator-image"

// ActivePolicy returns the oldest policy that is not being deleted, or nil. Names break ties,
// so that every replica picks the same policy after every restart.
func ActivePolicy(policies []v1beta1.RBLNClusterPolicy) *v1beta1.RBLNClusterPolicy {
	var active *v1beta1.RBLNClusterPolicy
	for i := range policies {
		policy := &policies[i]
		if policy.DeletionTimestamp != nil {
			continue
		}
		if active == nil || isOlder(policy, active) {
			active = policy
		}
	}
	return active
}

func isOlder(a, b *v1beta1.RBLNClusterPolicy) bool {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name)) < 0
}

// DriverName returns the DRA driver's name.
func DriverName(spec *v1beta1.RBLNClusterPolicySpec) string {
	return cmp.Or(spec.DRAKubeletPlugin.DriverName, rbln.DRADriver)
}
