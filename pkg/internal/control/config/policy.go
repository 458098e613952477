package config

import (
	"cmp"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// AdmissionAnnotation is on the policy, and says whether the chart has the admission policy. The vendor's chart never sets it.
const AdmissionAnnotation = "rebellions.ai/admission-policy"

// ActivePolicy returns the oldest policy that is not being deleted, or nil. Names break ties,
// so that every replica picks the same one after every restart.
func ActivePolicy(policies []v1beta1.RBLNClusterPolicy) *v1beta1.RBLNClusterPolicy {
	var active *v1beta1.RBLNClusterPolicy
	for i := range policies {
		policy := &policies[i]
		if policy.DeletionTimestamp != nil {
			continue
		}
		if active == nil || cmp.Or(policy.CreationTimestamp.Compare(active.CreationTimestamp.Time), cmp.Compare(policy.Name, active.Name)) < 0 {
			active = policy
		}
	}
	return active
}
