package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DriverState sums up an RBLNDriver.
// +kubebuilder:validation:Enum=ready;notReady;ignored
type DriverState string

// The states of an RBLNDriver.
const (
	DriverReady    DriverState = "ready"
	DriverNotReady DriverState = "notReady"
	DriverIgnored  DriverState = "ignored"
)

// PoolState sums up one DaemonSet of an RBLNDriver.
// +kubebuilder:validation:Enum=ready;progressing
type PoolState string

// The states of a pool.
const (
	PoolReady       PoolState = "ready"
	PoolProgressing PoolState = "progressing"
)

// DriverManager names the vendor's driver-manager image. It is accepted and never launched.
type DriverManager struct {
	// +optional
	Registry string `json:"registry,omitempty"`
	// +optional
	Image string `json:"image,omitempty"`
	// +optional
	Version string `json:"version,omitempty"`
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	// +optional
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// +optional
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`
}

// SMD names the image of the management daemon, RSMD. Its tag is the driver's version.
type SMD struct {
	// +kubebuilder:default=repo.rebellions.ai
	Registry string `json:"registry,omitempty"`
	// +kubebuilder:default=rebellions/rbln-smd
	Image string `json:"image,omitempty"`
}

// RBLNDriverSpec says which kernel driver runs on which nodes.
type RBLNDriverSpec struct {
	// Registry holds the driver image.
	// +kubebuilder:default=repo.rebellions.ai
	Registry string `json:"registry,omitempty"`
	// Image is the driver's repository, without the family.
	// +kubebuilder:default=rebellions/rbln-driver
	Image string `json:"image,omitempty"`
	// Version is the driver's release, without kernel or OS.
	Version string `json:"version,omitempty"`
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	// +kubebuilder:default=IfNotPresent
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// ImagePullSecrets names Secrets in the operator's namespace.
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`
	// +kubebuilder:default={}
	Manager DriverManager `json:"manager,omitempty"`
	// +kubebuilder:default={}
	SMD SMD `json:"smd,omitempty"`
	// NodeSelector picks the nodes. An empty one matches all of them.
	// +mapType=atomic
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Tolerations of the driver and RSMD pods.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// Annotations of the driver pods.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Env is added to the driver container.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Resources of the driver container.
	Resources corev1.ResourceRequirements `json:"resources,omitempty"`
	// +kubebuilder:default=system-node-critical
	PriorityClassName string `json:"priorityClassName,omitempty"`
}

// Rollout counts the nodes of one DaemonSet. A node is ready only when it runs the wanted version.
type Rollout struct {
	Desired int32     `json:"desired"`
	Ready   int32     `json:"ready"`
	State   PoolState `json:"state"`
}

// NodePool is the driver DaemonSet of one family, OS and kernel.
type NodePool struct {
	// Name is the DaemonSet's.
	Name    string `json:"name"`
	Rollout `json:",inline"`
}

// WaitingNode is a node on which the wanted driver or its RSMD is not ready.
type WaitingNode struct {
	Name string `json:"name"`
	// State is the node's upgrade state, or no-pool, pool-blocked, unschedulable, installing, outdated or smd-not-ready.
	State string `json:"state"`
	// Message says what the node waits for.
	Message string `json:"message,omitempty"`
}

// RBLNDriverStatus reports how far the driver is installed.
type RBLNDriverStatus struct {
	State DriverState `json:"state,omitempty"`
	// Namespace holds the DaemonSets.
	Namespace string `json:"namespace,omitempty"`
	// DesiredNodes counts the nodes that the driver owns.
	// +optional
	DesiredNodes int32 `json:"desiredNodes"`
	// ReadyNodes counts those that run the wanted driver.
	// +optional
	ReadyNodes int32      `json:"readyNodes"`
	NodePools  []NodePool `json:"nodePools,omitempty"`
	SMD        *Rollout   `json:"smd,omitempty"`
	// WaitingNodes lists up to 20 nodes, those that have failed first.
	// +listType=atomic
	WaitingNodes []WaitingNode `json:"waitingNodes,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RBLNDriver describes a kernel driver for a set of nodes.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desiredNodes`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Version",type=string,priority=1,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=='Ready')].message`
type RBLNDriver struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	Spec   RBLNDriverSpec   `json:"spec,omitempty"`
	Status RBLNDriverStatus `json:"status,omitempty"`
}

// RBLNDriverList is a list of RBLNDrivers.
// +kubebuilder:object:root=true
type RBLNDriverList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RBLNDriver `json:"items"`
}
