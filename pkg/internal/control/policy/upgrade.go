package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/prose"
)

// stalledAfter is the vendor's limit.
const stalledAfter = 30 * time.Minute

// upgradeChanged lets through the changes to a Node that can show in reportUpgrade.
var upgradeChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	shown := func(node client.Object) [3]string {
		labels, annotations := node.GetLabels(), node.GetAnnotations()
		return [3]string{labels[config.UpgradeStateLabel], labels[config.UpgradeSkipLabel], annotations[config.UpgradeMessageAnnotation]}
	}
	return shown(e.ObjectOld) != shown(e.ObjectNew)
}}

// reportUpgrade adds the rollout of the kernel driver to a status. It returns the time after which the rollout would count
// as stalled, or 0.
func reportUpgrade(status *v1beta1.RBLNClusterPolicyStatus, before *v1beta1.DriverUpgradeStatus, nodes []corev1.Node, now time.Time) (
	untilStalled time.Duration,
) {
	counts := config.CountUpgrades(nodes)
	status.DriverUpgrade = counts
	if counts == nil {
		for _, kind := range []string{
			v1beta1.PolicyDriverUpgradeInProgress, v1beta1.PolicyUpgradeDegraded, v1beta1.PolicyUpgradeIncomplete, v1beta1.PolicyUpgradeStalled,
		} {
			meta.RemoveStatusCondition(&status.Conditions, kind)
		}
		return 0
	}
	if before != nil {
		counts.LastTransitionTime = before.LastTransitionTime
	}
	if before == nil || *before != *counts {
		counts.LastTransitionTime = metav1.NewTime(now).Rfc3339Copy()
	}

	progress := fmt.Sprintf("%d of %d nodes are done", counts.Done, counts.Total)
	set := func(kind string, holds bool, reason, message string) {
		condition := metav1.Condition{
			Type: kind, ObservedGeneration: status.ObservedGeneration,
			Status: metav1.ConditionFalse, Reason: string(counts.State), Message: progress,
		}
		if holds {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, reason, prose.Shorten(message, maxMessageLength)
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	hasFailed := func(node *corev1.Node) bool { return node.Labels[config.UpgradeStateLabel] == config.UpgradeFailed }
	moving := counts.InProgress+counts.Pending > 0
	left := counts.LastTransitionTime.Add(stalledAfter).Sub(now)
	set(v1beta1.PolicyDriverUpgradeInProgress, moving, "NodesUpgrading", progress)
	set(v1beta1.PolicyUpgradeDegraded, counts.Failed > 0, "NodesFailed", upgradeMessages(nodes, hasFailed))
	set(v1beta1.PolicyUpgradeIncomplete, counts.Skipped > 0, "NodesSkipped", upgradeMessages(nodes, config.UpgradePassesOver))
	set(v1beta1.PolicyUpgradeStalled, moving && left <= 0, "NoProgress",
		"no node has started or finished for 30 minutes: kubectl rbln upgrade shows what each waits for")
	if !moving {
		return 0
	}
	return max(left, 0)
}

// upgradeMessages quotes the first few of some nodes.
func upgradeMessages(nodes []corev1.Node, matches func(*corev1.Node) bool) string {
	var messages []string
	for i := range nodes {
		if node := &nodes[i]; matches(node) {
			messages = append(messages, "node "+node.Name+": "+node.Annotations[config.UpgradeMessageAnnotation])
		}
	}
	slices.Sort(messages)
	return strings.Join(prose.Few(messages, namedNodes), "; ")
}
