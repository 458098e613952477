package config

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// What a Node's labels say about its NPUs.
const (
	// PresentLabel is "true" on nodes that have NPUs and "false" on nodes known to have none.
	// The agent runs wherever it is not "false".
	PresentLabel = rbln.Prefix + "npu.present"
	CountLabel   = rbln.Prefix + "npu.count"
	ProductLabel = rbln.Prefix + "npu.product"
	FamilyLabel  = rbln.Prefix + "npu.family"
	// VersionPrefix begins the labels with the parts of the driver's version.
	VersionPrefix = rbln.Prefix + "driver-version."
	// FamilyAnnotation holds the family that the agent last reported, which tells our label from a user's.
	FamilyAnnotation = rbln.Prefix + "npu.detected-family"
)

// Which of the operator's parts a Node has.
const (
	// SkipLabel takes our pods off a node if it is "true".
	SkipLabel = rbln.DeployPrefix + "skip"
	// AgentLabel is "true" on the NPU nodes that have the agent, and keeps the agent there whatever else changes. The
	// controller removes the label once the node is withdrawn.
	AgentLabel = rbln.Prefix + "npu.agent"
	// Paused is what the vendor's driver-manager leaves in a deploy label when it is killed.
	Paused = "paused-for-driver-upgrade"
	// PreInstalled is the value of the driver's deploy label where the host has its own driver.
	PreInstalled = "pre-installed"
)

// Deployed says whether a node's labels allow one of the vendor's components.
func Deployed(node *corev1.Node, component string) bool {
	value := node.Labels[rbln.DeployPrefix+component]
	return value == "" || value == Paused || strings.EqualFold(value, "true")
}
