package v1beta1

// Scheduling says how the controller helps the scheduler with NPU pods under DRA. Both parts need the admission webhooks.
type Scheduling struct {
	// Packing steers NPU pods toward few nodes, so that whole blocks stay free.
	Packing Feature `json:"packing,omitempty,omitzero"`
	// Preemption evicts pods of lower priority for a pod that lacks NPUs.
	Preemption Feature `json:"preemption,omitempty,omitzero"`
}

// Feature is something that is on unless it is turned off.
type Feature struct {
	// Enabled is true if it is not set.
	Enabled *bool `json:"enabled,omitempty"`
}

// IsOn reports whether the feature is on.
func (f Feature) IsOn() bool { return f.Enabled == nil || *f.Enabled }
