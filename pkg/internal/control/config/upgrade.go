package config

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1beta1"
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
	// UpgradeSkipLabel is how an administrator holds a node back.
	UpgradeSkipLabel = UpgradePrefix + ".skip"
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

// UpgradeHeldBack reports whether an administrator holds back a node's upgrade.
func UpgradeHeldBack(node *corev1.Node) bool {
	return strings.EqualFold(strings.TrimSpace(node.Labels[UpgradeSkipLabel]), "true")
}

// UpgradePassesOver reports whether the rollout goes on without an outdated node, which stays open.
func UpgradePassesOver(node *corev1.Node) bool {
	state := node.Labels[UpgradeStateLabel]
	return state == UpgradeSkipped || state == UpgradeRequired && UpgradeHeldBack(node)
}

// CountUpgrades sums up the nodes' upgrade states, and leaves the time unset. It returns nil if no node has a state.
func CountUpgrades(nodes []corev1.Node) *v1beta1.DriverUpgradeStatus {
	counts := &v1beta1.DriverUpgradeStatus{}
	for i := range nodes {
		switch state := nodes[i].Labels[UpgradeStateLabel]; {
		case state == "":
			continue
		case state == UpgradeDone:
			counts.Done++
		case state == UpgradeFailed:
			counts.Failed++
		case UpgradePassesOver(&nodes[i]):
			counts.Skipped++
		case state == UpgradeRequired:
			counts.Pending++
		default:
			counts.InProgress++
		}
		counts.Total++
	}
	counts.Progress = fmt.Sprintf("%d/%d", counts.Done, counts.Total)
	switch {
	case counts.Total == 0:
		return nil
	case counts.Failed > 0:
		counts.State = v1beta1.UpgradeDegraded
	case counts.InProgress+counts.Pending > 0:
		counts.State = v1beta1.UpgradeInProgress
	case counts.Skipped > 0:
		counts.State = v1beta1.UpgradePartiallyComplete
	default:
		counts.State = v1beta1.UpgradeComplete
	}
	return counts
}
