package v1beta1

// RDS configures Rebellions Direct Storage, with which an NPU reads and writes an NVMe drive of its own.
type RDS struct {
	// Enabled binds the listed drives on the nodes that have the label rebellions.ai/rds.present=true.
	Enabled bool `json:"enabled,omitempty"`
	// DeviceSelection lists each node's drives. Binding wipes a drive, and no other drive is bound.
	// +kubebuilder:validation:MaxItems=1000
	DeviceSelection []RDSNode `json:"deviceSelection,omitempty"`
	// Namespaces share the drives, and "*" means all. If there are none, a node's drives stay with the first namespace that uses them.
	Namespaces []string `json:"namespaces,omitempty"`
}

// RDSNode has the drives of one node.
type RDSNode struct {
	NodeName string `json:"nodeName"`
	// TargetBDFs are PCI addresses, such as 0000:08:00.0.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Pattern=`^\s*[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]\s*$`
	TargetBDFs []string `json:"targetBDFs,omitempty"`
}
