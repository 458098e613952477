package v1beta1

// Driver holds the settings that all RBLNDrivers share.
type Driver struct {
	UpgradePolicy *UpgradePolicy `json:"upgradePolicy,omitempty"`
}

// UpgradePolicy says how nodes move to another kernel driver.
type UpgradePolicy struct {
	// AutoUpgrade lets the controller upgrade nodes. Without it the other fields are ignored.
	AutoUpgrade bool `json:"autoUpgrade,omitempty"`
	// MaxParallelUpgrades limits the nodes that upgrade at once; 0 means no limit.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	MaxParallelUpgrades *int32             `json:"maxParallelUpgrades,omitempty"`
	WaitForCompletion   *WaitForCompletion `json:"waitForCompletion,omitempty"`
	PodDeletion         *PodDeletion       `json:"podDeletion,omitempty"`
	Drain               *Drain             `json:"drain,omitempty"`
	Reboot              *Reboot            `json:"reboot,omitempty"`
	// PodRestartTimeoutSeconds limits the wait for a node's new driver pod; 0 means no limit, and unset means 2100.
	// +kubebuilder:validation:Minimum=0
	PodRestartTimeoutSeconds *int32 `json:"podRestartTimeoutSeconds,omitempty"`
}

// WaitForCompletion names the pods that may finish before an upgrade.
type WaitForCompletion struct {
	// PodSelector is a label selector; an empty one skips the wait.
	PodSelector string `json:"podSelector,omitempty"`
	// TimeoutSeconds limits the wait; 0 means no limit.
	// +kubebuilder:validation:Minimum=0
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// PodDeletion says how pods that hold NPUs are evicted.
type PodDeletion struct {
	// Force also evicts pods that have no controller.
	Force bool `json:"force,omitempty"`
	// DeleteEmptyDirData also evicts pods that have an emptyDir volume, such as one at /dev/shm.
	// +optional
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`
	// TimeoutSeconds limits the eviction; 0 means no limit.
	// +kubebuilder:default=300
	// +kubebuilder:validation:Minimum=0
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
}

// Drain says whether and how the whole node is drained.
type Drain struct {
	Enable bool `json:"enable,omitempty"`
	// Force also evicts pods that have no controller.
	Force bool `json:"force,omitempty"`
	// DeleteEmptyDirData also evicts pods that have an emptyDir volume.
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`
	// PodSelector is a label selector that restricts the drain.
	PodSelector string `json:"podSelector,omitempty"`
	// TimeoutSeconds limits the drain; 0 means no limit.
	// +kubebuilder:default=300
	// +kubebuilder:validation:Minimum=0
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
}

// Reboot says whether a node reboots once its new driver is up.
type Reboot struct {
	Enable bool `json:"enable,omitempty"`
	// RebootTimeoutSeconds limits the wait for the node; 0 means no limit.
	// +kubebuilder:validation:Minimum=0
	RebootTimeoutSeconds int32      `json:"rebootTimeoutSeconds,omitempty"`
	Image                *ImageSpec `json:"image,omitempty"`
}
