package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// API is the way in which a node offers its NPUs to pods.
// +kubebuilder:validation:Enum=dra;device-plugin;none
type API string

// The APIs. A node offers its devices through at most one at a time.
const (
	APIDRA          API = "dra"
	APIDevicePlugin API = "device-plugin"
	APINone         API = "none"
)

// Workload is what a node's NPUs are used by. Empty means containers.
// +kubebuilder:validation:Enum=container;vm-passthrough
type Workload string

// The workloads. A node serves one at a time.
const (
	WorkloadContainer     Workload = "container"
	WorkloadVMPassthrough Workload = "vm-passthrough"
)

// HolderKind says what holds a device.
// +kubebuilder:validation:Enum=Claim;Pod;VM;Foreign;Unknown
type HolderKind string

// The kinds of holder.
const (
	// HolderClaim is a prepared ResourceClaim.
	HolderClaim HolderKind = "Claim"
	// HolderPod is a pod that got its devices from the device plugin.
	HolderPod HolderKind = "Pod"
	// HolderVM is a virtual machine that has its devices passed through.
	HolderVM HolderKind = "VM"
	// HolderForeign is a user of a device that this driver did not hand it to.
	HolderForeign HolderKind = "Foreign"
	// HolderUnknown stands for a ledger record that cannot be read.
	HolderUnknown HolderKind = "Unknown"
)

// NodeReady is the condition that is true while a node offers its NPUs as its spec asks.
const NodeReady = "Ready"

// ReasonStateDirUnwritable is the reason of [NodeReady] while the agent's state directory is read-only or full.
const ReasonStateDirUnwritable = "StateDirUnwritable"

// ReasonVirtualFunctionMissing is the reason of [NodeReady] on a node for virtual machines while a virtual function
// has a holder, and the host has not made it again after a reboot.
const ReasonVirtualFunctionMissing = "VirtualFunctionMissing"

// NodeDegraded is the condition that is true while a device is unhealthy or a repair is pending.
const NodeDegraded = "Degraded"

// NodeDevicePluginGone is the condition, on a node that uses DRA, that is true once the kubelet no
// longer counts rebellions.ai/npu as a device plugin's resource.
const NodeDevicePluginGone = "DevicePluginGone"

// NodeValidated is the condition that is true while the binding, driver, rbln-smi and CDI checks
// pass, whether or not the node offers its NPUs.
const NodeValidated = "Validated"

// NodeWithdrawn is the condition that is true once a withdrawal is complete: the node offers nothing
// and has no holder. While a withdrawal waits, its message names the holders.
const NodeWithdrawn = "Withdrawn"

// DriverSource says who installed a node's driver.
// +kubebuilder:validation:Enum=host;container;none
type DriverSource string

// The sources of a driver.
const (
	// DriverFromHost is a driver that is installed on the host, loaded or not.
	DriverFromHost DriverSource = "host"
	// DriverFromContainer is a module that a driver pod has loaded.
	DriverFromContainer DriverSource = "container"
	// DriverFromNowhere means that no driver is installed or loaded.
	DriverFromNowhere DriverSource = "none"
)

// NodeDriver is the state of a node's kernel driver.
type NodeDriver struct {
	// +optional
	Source DriverSource `json:"source,omitempty"`
	// ID identifies the loaded driver, as the annotation rebellions.ai/driver-id of its pod does.
	// It is empty unless one of this operator's driver pods has loaded or adopted the module.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	ID string `json:"id,omitempty"`
	// Version is the RBLNDriver's version that goes with the ID.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Version string `json:"version,omitempty"`
	// NeedsReload says that the container which loaded the module has gone, and its image cannot start over a loaded module.
	// +optional
	NeedsReload bool `json:"needsReload,omitempty"`
	// Waiting says what a new driver pod waits for, such as the processes that block an unload.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Waiting string `json:"waiting,omitempty"`
}

// NodeOS is a node's operating system, as its os-release file gives it.
type NodeOS struct {
	// +kubebuilder:validation:MaxLength=64
	// +optional
	ID string `json:"id,omitempty"`
	// +kubebuilder:validation:MaxLength=64
	// +optional
	VersionID string `json:"versionID,omitempty"`
}

// OutOfServiceAnnotation on a Node lists NPUs that get no new holders: device names, PCI addresses or
// cards' serial numbers, separated by commas. The entry "all" names every NPU.
const OutOfServiceAnnotation = "rebellions.ai/npu.out-of-service"

// RBLNNodeSpec is what the controller asks of one node's agent.
type RBLNNodeSpec struct {
	// API is the API through which the node should offer its NPUs.
	// +optional
	API API `json:"api,omitempty"`
	// APIReason says why that API was chosen.
	// +optional
	APIReason string `json:"apiReason,omitempty"`
	// APIReasonCode is Unmet or TurnedOff if the node lacks the API that was asked for. Where it disagrees with apiReason, apiReason holds.
	// +optional
	APIReasonCode APIReasonCode `json:"apiReasonCode,omitempty"`
	// Workload is what the node's NPUs should be used by. For virtual machines, the API device-plugin
	// means the sandbox device plugin.
	// +optional
	Workload Workload `json:"workload,omitempty"`
	// KeepBinding forbids the agent to bind an NPU to another kernel driver.
	// +optional
	KeepBinding bool `json:"keepBinding,omitempty"`
	// OutOfService is the Node's annotation rebellions.ai/npu.out-of-service.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	OutOfService string `json:"outOfService,omitempty"`
	// Cordoned is the Node's spec.unschedulable. The node goes on offering its NPUs, and counts none as free.
	// +optional
	Cordoned bool `json:"cordoned,omitempty"`
	// KeepRuntime forbids the agent to switch CDI on in this node's container runtime.
	// +optional
	KeepRuntime bool `json:"keepRuntime,omitempty"`
	// NoMetrics has the agent serve no metrics and read no sensors on this node.
	// +optional
	NoMetrics bool `json:"noMetrics,omitempty"`
	// Withdrawal, if not empty, has the node offer no NPU and says why. Its holders are still served.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Withdrawal string `json:"withdrawal,omitempty"`
	// WithdrawalCode is the withdrawal's cause as one word, such as DriverUpgrade. Where it disagrees with withdrawal, withdrawal holds.
	// +optional
	WithdrawalCode WithdrawalCode `json:"withdrawalCode,omitempty"`
	// PermittedDriver is the ID of the driver for which the loaded module may be unloaded, once the
	// withdrawal is complete.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	PermittedDriver string `json:"permittedDriver,omitempty"`
}

// Device is one NPU chip.
type Device struct {
	// Name is the device's name in ResourceSlices, made from its PCI address.
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// MetricsName is the chip's label "name" in metrics and alerts, such as rbln3. It can move to another chip.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	MetricsName string `json:"metricsName,omitempty"`
	// Product is the card's name, such as RBLN-CA25.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Product string `json:"product,omitempty"`
	// Position is the device's place in the node's topology order.
	Position int32 `json:"position"`
	// Card is the serial number of the board that carries the chip.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Card string `json:"card,omitempty"`
	// PartitionMode is set for an SR-IOV virtual function, such as vf4 for one of a chip's four.
	// +kubebuilder:validation:MaxLength=16
	// +optional
	PartitionMode string `json:"partitionMode,omitempty"`
	// Healthy says that the device works.
	Healthy bool `json:"healthy"`
	// Free says that the device is healthy, in service, neither held nor booked, and on a node that is not cordoned.
	Free bool `json:"free"`
	// BookedFor is the namespace/name of a device-plugin pod for which the kubelet keeps the device, while no container holds it.
	// +kubebuilder:validation:MaxLength=317
	// +optional
	BookedFor string `json:"bookedFor,omitempty"`
	// Reason says why the device is unhealthy or is not offered.
	// +kubebuilder:validation:MaxLength=512
	// +optional
	Reason string `json:"reason,omitempty"`
	// DeadSince is the start of a fault that has lasted a whole hold-down and has not ended.
	// +optional
	DeadSince *metav1.Time `json:"deadSince,omitempty"`
	// IdleSince is set once a held device has shown no utilization for ten minutes. It is the time of the first such reading.
	// +optional
	IdleSince *metav1.Time `json:"idleSince,omitempty"`
}

// Blocks are the aligned sets of one size that a node's chips form.
type Blocks struct {
	// NPUs is the number of chips in each block.
	NPUs int32 `json:"npus"`
	// Starts are the blocks' first positions. A block's other chips have the positions that follow.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	Starts []int32 `json:"starts"`
}

// Holder is something that holds devices of a node.
type Holder struct {
	Kind HolderKind `json:"kind"`
	// Namespace of the claim or pod.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Name of the claim or pod; for other holders, a description.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Name string `json:"name,omitempty"`
	// Devices are the names of the devices held.
	// +kubebuilder:validation:MaxItems=128
	// +listType=atomic
	// +optional
	Devices []string `json:"devices,omitempty"`
}

// RBLNNodeStatus is what a node's agent reports. The controller does not trust it.
type RBLNNodeStatus struct {
	// ObservedGeneration is the generation of the spec that the agent last acted on.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// BootID is the boot of the node during which the agent completed the scan reported here.
	// It is empty until a scan has completed.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	BootID string `json:"bootID,omitempty"`
	// Product is the product of the node's first NPU.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Product string `json:"product,omitempty"`
	// Family is the family of the node's first NPU: atom or rebel100.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Family string `json:"family,omitempty"`
	// DriverVersion is the version of the loaded kernel driver, as it gives it.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	DriverVersion string `json:"driverVersion,omitempty"`
	// +optional
	Driver NodeDriver `json:"driver,omitzero"`
	// +optional
	OS NodeOS `json:"os,omitzero"`
	// API is the API through which the node offers its NPUs now.
	// +optional
	API API `json:"api,omitempty"`
	// Workload is the workload that the node's NPUs are bound for. It follows the spec once the last
	// holder of the other one has gone.
	// +optional
	Workload Workload `json:"workload,omitempty"`
	// NPUs counts the node's chips, with or without a driver.
	// +kubebuilder:validation:Minimum=0
	// +optional
	NPUs int32 `json:"npus"`
	// Healthy counts the chips that work.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Healthy int32 `json:"healthy"`
	// Free counts the chips that a new pod could get.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Free int32 `json:"free"`
	// Devices lists the chips in topology order.
	// +kubebuilder:validation:MaxItems=128
	// +listType=atomic
	// +optional
	Devices []Device `json:"devices,omitempty"`
	// Blocks lists the aligned sets that a shape can get, smallest first.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Blocks []Blocks `json:"blocks,omitempty"`
	// Holders lists what holds the chips.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Holders []Holder `json:"holders,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RBLNNode joins the controller and the agent of the node of the same name:
// the controller writes the spec and the agent the status.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Product",type=string,JSONPath=`.status.product`
// +kubebuilder:printcolumn:name="NPUs",type=integer,JSONPath=`.status.npus`
// +kubebuilder:printcolumn:name="Healthy",type=integer,JSONPath=`.status.healthy`
// +kubebuilder:printcolumn:name="Free",type=integer,JSONPath=`.status.free`
// +kubebuilder:printcolumn:name="API",type=string,JSONPath=`.status.api`
// +kubebuilder:printcolumn:name="Driver",type=string,JSONPath=`.status.driverVersion`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=='Ready')].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Workload",type=string,priority=1,JSONPath=`.status.workload`
// +kubebuilder:printcolumn:name="API-Reason",type=string,priority=1,JSONPath=`.spec.apiReason`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=='Ready')].message`
type RBLNNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec RBLNNodeSpec `json:"spec,omitempty"`
	// +optional
	Status RBLNNodeStatus `json:"status,omitempty"`
}

// RBLNNodeList is a list of RBLNNodes.
// +kubebuilder:object:root=true
type RBLNNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RBLNNode `json:"items"`
}
