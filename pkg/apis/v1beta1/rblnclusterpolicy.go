package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WorkloadType says what a node's NPUs are used by.
// +kubebuilder:validation:Enum=container;vm-passthrough
type WorkloadType string

// The workload types.
const (
	WorkloadContainer     WorkloadType = "container"
	WorkloadVMPassthrough WorkloadType = "vm-passthrough"
)

// State sums up a policy or a component.
// +kubebuilder:validation:Enum=ready;notReady;ignored
type State string

// The states. Only a policy can be ignored: when another one is active.
const (
	StateReady    State = "ready"
	StateNotReady State = "notReady"
	StateIgnored  State = "ignored"
)

// WorkloadState sums up the nodes of one workload type.
// +kubebuilder:validation:Enum=empty;uncovered;progressing;ready
type WorkloadState string

// The states of a workload type.
const (
	// WorkloadEmpty means that there are no such nodes.
	WorkloadEmpty WorkloadState = "empty"
	// WorkloadUncovered means that there are nodes, and nothing offers their NPUs.
	WorkloadUncovered WorkloadState = "uncovered"
	// WorkloadProgressing means that a component is not ready.
	WorkloadProgressing WorkloadState = "progressing"
	// WorkloadReady means that every component is ready.
	WorkloadReady WorkloadState = "ready"
)

// The conditions of a policy.
const (
	// PolicyReady is true while every NPU node offers its devices.
	PolicyReady = "Ready"
	// PolicyAPIAsRequested is false while a node's label or an enabled value cannot be followed.
	PolicyAPIAsRequested = "APIAsRequested"
	// PolicyDRAAvailable is true while the cluster serves resource.k8s.io/v1.
	PolicyDRAAvailable = "DRAAvailable"
	// PolicyLimitsThroughDRA says whether pods with limits run on nodes that use DRA. It is absent while no node uses DRA.
	PolicyLimitsThroughDRA = "LimitsThroughDRA"
	// PolicySettingsInEffect is false while a field or a Helm value is set that has no effect.
	PolicySettingsInEffect = "SettingsInEffect"
	// PolicyAgentsConfined says whether the chart installed the admission policy. It is absent from a policy written by hand.
	PolicyAgentsConfined = "AgentsConfined"
	// PolicyEvictionPaused is true while so many NPUs are dead at once that no pod is evicted. It is absent otherwise.
	PolicyEvictionPaused = "EvictionPaused"
	// PolicyHandedBack is true once the release may be rolled back to the vendor's. It is absent unless the chart's handBack is set.
	PolicyHandedBack = "HandedBack"
)

// PodDefaults apply to the pods that the operator runs on nodes.
type PodDefaults struct {
	Labels            map[string]string   `json:"labels,omitempty"`
	Annotations       map[string]string   `json:"annotations,omitempty"`
	Tolerations       []corev1.Toleration `json:"tolerations,omitempty"`
	PriorityClassName string              `json:"priorityClassName,omitempty"`
}

// DeviceClasses chooses the DeviceClasses beside the one for all NPUs.
type DeviceClasses struct {
	// PerFamily adds a class for each family. A ResourceQuota counts each class separately.
	PerFamily bool `json:"perFamily,omitempty"`
}

// RBLNClusterPolicySpec says how the cluster offers its NPUs.
type RBLNClusterPolicySpec struct {
	// WorkloadType says what the NPUs are used by.
	// +kubebuilder:default=container
	WorkloadType  WorkloadType  `json:"workloadType,omitempty"`
	PodDefaults   PodDefaults   `json:"podDefaults,omitempty,omitzero"`
	Agent         Agent         `json:"agent,omitempty,omitzero"`
	DeviceClasses DeviceClasses `json:"deviceClasses,omitempty,omitzero"`
	// +kubebuilder:default={}
	Health       Health       `json:"health,omitempty,omitzero"`
	Scheduling   Scheduling   `json:"scheduling,omitempty,omitzero"`
	RDS          RDS          `json:"rds,omitempty,omitzero"`
	DevicePlugin DevicePlugin `json:"devicePlugin,omitempty,omitzero"`
	// +kubebuilder:default={}
	DRAKubeletPlugin    DRAKubeletPlugin    `json:"draKubeletPlugin,omitempty,omitzero"`
	MetricsExporter     LoggingComponent    `json:"metricsExporter,omitempty,omitzero"`
	NPUFeatureDiscovery LoggingComponent    `json:"npuFeatureDiscovery,omitempty,omitzero"`
	ContainerToolkit    ContainerToolkit    `json:"containerToolkit,omitempty,omitzero"`
	SandboxDevicePlugin LoggingComponent    `json:"sandboxDevicePlugin,omitempty,omitzero"`
	DeviceConfigManager DeviceConfigManager `json:"deviceConfigManager,omitempty,omitzero"`
	VFIOManager         VFIOManager         `json:"vfioManager,omitempty,omitzero"`
	Validator           Validator           `json:"validator,omitempty,omitzero"`
	Driver              Driver              `json:"driver,omitempty,omitzero"`
}

// WorkloadStatus reports on the nodes of one workload type.
type WorkloadStatus struct {
	Type           WorkloadType  `json:"type"`
	NodeCount      int32         `json:"nodeCount"`
	ComponentCount int32         `json:"componentCount"`
	ReadyCount     int32         `json:"readyCount"`
	State          WorkloadState `json:"state"`
	Message        string        `json:"message,omitempty"`
}

// ComponentStatus reports on one thing that the policy runs.
type ComponentStatus struct {
	Name         string       `json:"name"`
	Namespace    string       `json:"namespace,omitempty"`
	WorkloadType WorkloadType `json:"workloadType,omitempty"`
	State        State        `json:"state"`
	// Desired counts the nodes that should run the component.
	Desired int32 `json:"desired"`
	// Ready counts the nodes on which it works.
	Ready   int32  `json:"ready"`
	Message string `json:"message,omitempty"`
}

// APIStatus reports the cluster's choice between dra, device-plugin and none.
type APIStatus struct {
	// Default is the API of a new node that has no label and a current kubelet.
	Default string `json:"default,omitempty"`
	// Reason says why that is the default.
	Reason string `json:"reason,omitempty"`
	// Recorded is the choice made once for the cluster. It applies while neither enabled value is set.
	Recorded string `json:"recorded,omitempty"`
}

// RBLNClusterPolicyStatus reports whether the cluster offers its NPUs.
type RBLNClusterPolicyStatus struct {
	State State `json:"state,omitempty"`
	// Namespace holds the pods that the policy runs.
	Namespace          string    `json:"namespace,omitempty"`
	ObservedGeneration int64     `json:"observedGeneration,omitempty"`
	API                APIStatus `json:"api,omitempty,omitzero"`
	// Workloads has an entry for each workload type, container first.
	Workloads  []WorkloadStatus  `json:"workloads,omitempty"`
	Components []ComponentStatus `json:"components,omitempty"`
	// DriverUpgrade is absent while autoUpgrade applies to no node.
	DriverUpgrade *DriverUpgradeStatus `json:"driverUpgrade,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RBLNClusterPolicy configures NPU support for the cluster. Of several, the oldest is active.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Container",type=string,JSONPath=`.status.workloads[?(@.type=='container')].state`
// +kubebuilder:printcolumn:name="VM-Passthrough",type=string,JSONPath=`.status.workloads[?(@.type=='vm-passthrough')].state`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Upgrade",type=string,JSONPath=`.status.driverUpgrade.progress`
// +kubebuilder:printcolumn:name="Upgrade-State",type=string,JSONPath=`.status.driverUpgrade.state`
// +kubebuilder:printcolumn:name="API",type=string,priority=1,JSONPath=`.status.api.default`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=='Ready')].message`
type RBLNClusterPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	Spec   RBLNClusterPolicySpec   `json:"spec,omitempty"`
	Status RBLNClusterPolicyStatus `json:"status,omitempty"`
}

// RBLNClusterPolicyList is a list of RBLNClusterPolicies.
// +kubebuilder:object:root=true
type RBLNClusterPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RBLNClusterPolicy `json:"items"`
}
