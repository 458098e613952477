package uninstall

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/packing"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
)

// CleanNodes patches every Node that strip changes, and removes the operator's Node condition.
func (u *Uninstaller) CleanNodes(ctx context.Context, strip func(*corev1.Node) bool) error {
	u.say("Removing labels, annotations and taints")
	all, err := u.listNodes(ctx)
	if err != nil {
		return err
	}
	// Nothing would clear the condition once the controller has gone, and a remediation tool would keep acting on it.
	withCondition := slices.DeleteFunc(slices.Clone(all), func(node *corev1.Node) bool { return kube.FindDeadCondition(node) == nil })
	if err := forEach(withCondition, func(node *corev1.Node) error { return kube.RemoveDeadCondition(ctx, u.client, node.Name) }); err != nil {
		return err
	}
	// The trial run works on a copy, because trimmed Nodes may share memory.
	toClean := slices.DeleteFunc(all, func(node *corev1.Node) bool { return !strip(node.DeepCopy()) })
	return forEach(toClean, func(listed *corev1.Node) error {
		// A patch replaces the whole list of taints, so it must be for the Node as it is.
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			node := &corev1.Node{}
			if err := u.client.Get(ctx, client.ObjectKeyFromObject(listed), node); err != nil {
				return err
			}
			before := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
			strip(node)
			return u.client.Patch(ctx, node, before)
		})
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("clean node %s: %w", listed.Name, err)
		}
		return nil
	})
}

func written(node *corev1.Node) int {
	return len(node.Labels) + len(node.Annotations) + len(node.Spec.Taints)
}

// Strip removes what the controller writes on a Node, and reports whether there was any.
// What users write there stays, so that a later install does as they asked.
func Strip(node *corev1.Node) bool {
	before, detectedFamily := written(node), node.Annotations[config.FamilyAnnotation]
	maps.DeleteFunc(node.Labels, func(key, value string) bool {
		switch key {
		case config.PresentLabel, config.AgentLabel, config.CountLabel, config.ProductLabel,
			driverpool.OwnerLabel, driverpool.NodePoolLabel, config.UpgradeStateLabel, packing.TierLabel:
			return true
		case config.FamilyLabel:
			return value == detectedFamily
		case config.SkipLabel:
			return false
		}
		isOperatorsValue := slices.Contains([]string{"true", config.PreInstalled, config.Paused}, value)
		isOurDeployLabel := strings.HasPrefix(key, rbln.DeployPrefix) && isOperatorsValue
		return strings.HasPrefix(key, config.VersionPrefix) || isOurDeployLabel
	})
	maps.DeleteFunc(node.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, rbln.Prefix+"npu") && key != v1alpha1.OutOfServiceAnnotation && key != maintenance.ReasonsAnnotation
	})
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == config.UpgradeTaint })
	StripPassingTaints(node)
	return written(node) != before
}

// StripPassingTaints removes the taints of an agent's restart and of a preemption, which only a running controller would
// lift. It reports whether the Node had any.
func StripPassingTaints(node *corev1.Node) bool {
	before := written(node)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == rbln.RestartTaint || taint.Key == rbln.ReservedTaint
	})
	delete(node.Annotations, preempt.ReservationAnnotation)
	delete(node.Labels, preempt.RetryLabel)
	return written(node) != before
}
