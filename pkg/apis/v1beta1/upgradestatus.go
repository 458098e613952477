package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// DriverUpgradeState sums up the rollout of the kernel driver.
type DriverUpgradeState string

// The states of a rollout. The first that applies counts.
const (
	// UpgradeDegraded means that a node has failed.
	UpgradeDegraded DriverUpgradeState = "Degraded"
	// UpgradeInProgress means that a node is upgrading or waits for its turn.
	UpgradeInProgress DriverUpgradeState = "InProgress"
	// UpgradePartiallyComplete means that only skipped nodes are left.
	UpgradePartiallyComplete DriverUpgradeState = "PartiallyComplete"
	// UpgradeComplete means that every node runs its driver.
	UpgradeComplete DriverUpgradeState = "Complete"
)

// The conditions that a policy has beside its DriverUpgradeStatus.
const (
	// PolicyDriverUpgradeInProgress is true while a node is upgrading or waits for its turn.
	PolicyDriverUpgradeInProgress = "DriverUpgradeInProgress"
	// PolicyUpgradeDegraded is true while a node has failed.
	PolicyUpgradeDegraded = "UpgradeDegraded"
	// PolicyUpgradeIncomplete is true while a node is skipped.
	PolicyUpgradeIncomplete = "UpgradeIncomplete"
	// PolicyUpgradeStalled is true while a rollout is in progress and its counts have not changed for 30 minutes.
	PolicyUpgradeStalled = "UpgradeStalled"
)

// DriverUpgradeStatus counts the nodes to which autoUpgrade applies, over all drivers.
type DriverUpgradeStatus struct {
	State DriverUpgradeState `json:"state,omitempty"`
	// Progress is done and total, as in 3/8.
	Progress string `json:"progress,omitempty"`
	// +optional
	Total int32 `json:"total"`
	// +optional
	Done int32 `json:"done"`
	// +optional
	InProgress int32 `json:"inProgress"`
	// +optional
	Pending int32 `json:"pending"`
	// Skipped counts the nodes that a pod blocks, and those that the skip label holds back.
	// +optional
	Skipped int32 `json:"skipped"`
	// +optional
	Failed int32 `json:"failed"`
	// LastTransitionTime is when a count last changed.
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitempty,omitzero"`
}
