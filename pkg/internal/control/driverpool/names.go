// Package driverpool runs each RBLNDriver: it decides which nodes the driver owns, and keeps a
// driver DaemonSet for each of their pools and one for RSMD. It replaces no pod: see package upgrade.
package driverpool

import "rbln-npu-operator/pkg/internal/rbln"

// Labels that tie a node to its driver DaemonSet.
const (
	// OwnerLabel names the node's RBLNDriver. The driver's DaemonSets and their pods have the same name in
	// InstanceLabel.
	OwnerLabel = "rebellions.ai/npu.driver.owner"
	// NodePoolLabel names the node's pool. The pool's DaemonSet and its pods have the same name in PoolLabel.
	NodePoolLabel = "rebellions.ai/npu.driver.pool"
	// DeploySMDLabel is "true" on a node that is to have RSMD.
	DeploySMDLabel = rbln.DeployPrefix + "rbln-smd"

	InstanceLabel = "rebellions.ai/driver-instance"
	PoolLabel     = "rebellions.ai/driver-node-pool"
)

// Annotations of the pod templates.
const (
	// IDAnnotation, on driver pods, changes when the driver itself does, and only then.
	IDAnnotation = "rebellions.ai/driver-id"
	// VersionAnnotation, on driver and RSMD pods, is the RBLNDriver's version.
	VersionAnnotation = "rebellions.ai/driver-version"
	// TemplateAnnotation, on driver and RSMD pods, is a hash that changes with anything in the template.
	TemplateAnnotation = "rebellions.ai/driver-template"
)
