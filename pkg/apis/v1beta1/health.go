package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// StartupTaint is the key of the taint with which a node can join to keep pods off until its NPUs are usable.
const StartupTaint = "rebellions.ai/npu-not-ready"

// Health says what the controller does about the state of NPUs, beyond not offering unhealthy ones.
type Health struct {
	// +kubebuilder:default={}
	Eviction Eviction `json:"eviction,omitempty,omitzero"`
	// RemoveStartupTaint removes the taint rebellions.ai/npu-not-ready from a node whose NPUs are usable.
	RemoveStartupTaint bool `json:"removeStartupTaint,omitempty"`
}

// Eviction moves pods off NPUs that stay dead.
type Eviction struct {
	// Enabled evicts the pods that a controller will replace, honouring their disruption budgets.
	// +kubebuilder:default=true
	Enabled *bool `json:"enabled,omitempty"`
	// Force also evicts pods that nothing may replace, such as those without a controller.
	Force bool `json:"force,omitempty"`
	// After is how long an NPU must have been dead, such as 90s, 5m or 1h30m.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	After *metav1.Duration `json:"after,omitempty"`
}
