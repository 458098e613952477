package cluster

import (
	"cmp"

	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// PresentLabel is "true" on nodes that have NPUs and "false" on nodes known to have none.
// The agent runs wherever it is not "false".
const PresentLabel = "rebellions.ai/npu.present"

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

// ChooseAPI returns the API through which nodes offer their NPUs, and why.
func ChooseAPI(spec *v1beta1.RBLNClusterPolicySpec, capabilities Capabilities) (api v1alpha1.API, reason string) {
	switch {
	case !ptr.Deref(spec.DRAKubeletPlugin.Enabled, true):
		return v1alpha1.APINone, "draKubeletPlugin.enabled is false"
	case !capabilities.DRA:
		return v1alpha1.APINone, "the cluster does not serve resource.k8s.io/v1, which needs Kubernetes 1.34 or later"
	default:
		return v1alpha1.APIDRA, "the cluster serves resource.k8s.io/v1"
	}
}
