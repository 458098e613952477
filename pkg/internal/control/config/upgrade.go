package config

import (
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// What package upgrade writes on a Node, and others read.
const (
	// UpgradePrefix begins the names of an upgrade's labels and annotations.
	UpgradePrefix = rbln.Prefix + "npu-driver-upgrade"
	// UpgradeTaint is the key of the NoSchedule taint that keeps new pods off the node. A cordon would not do: if an
	// administrator cordons a node that is already cordoned, that leaves no trace, so the upgrade could lift the
	// administrator's cordon.
	UpgradeTaint = UpgradePrefix
	// UpgradeStateLabel has the vendor's name and values.
	UpgradeStateLabel = UpgradePrefix + "-state"
	// UpgradeMessageAnnotation says what the node waits for, or why it has failed.
	UpgradeMessageAnnotation = UpgradePrefix + "-message"
)

// The values of UpgradeStateLabel in which no step is being taken.
const (
	UpgradeDone     = "upgrade-done"
	UpgradeRequired = "upgrade-required"
	UpgradeFailed   = "upgrade-failed"
	// UpgradeSkipped is for a node that is open on its old driver, because a pod on it cannot be evicted.
	UpgradeSkipped = "upgrade-skipped"
)

// UpgradeToleration belongs on every pod that an upgrade needs in order to finish.
var UpgradeToleration = corev1.Toleration{Key: UpgradeTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}

// Upgrading reports whether a node has started an upgrade and has not finished it.
func Upgrading(node *corev1.Node) bool {
	state := node.Labels[UpgradeStateLabel]
	return state != "" && state != UpgradeDone && state != UpgradeRequired && state != UpgradeSkipped
}
