package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
)

// spec returns the RBLNNode's spec with the plan's withdrawal and permit.
func (p *plan) spec(n *nodeState) v1alpha1.RBLNNodeSpec {
	spec := n.rblnNode.Spec
	if n.rblnNode.UID == "" {
		return spec
	}
	kube.SyncWithdrawal(&spec, v1alpha1.WithdrawalDriverUpgrade, p.withdraw)
	spec.PermittedDriver = p.permit
	return spec
}

// onlyRecords says that a plan changes nothing but, perhaps, the Node's label and annotations.
func (p *plan) onlyRecords(n *nodeState) bool {
	return p.spec(n) == n.rblnNode.Spec && p.taint == n.tainted() && len(p.evict)+len(p.remove) == 0 && !p.reboot
}

// apply carries out a plan, and is the only function that writes. The Node is written before the RBLNNode, because the
// RBLNNode's spec follows from the state on the Node.
func (r *reconciler) apply(ctx context.Context, n *nodeState, p plan) error {
	if len(p.evict) > 0 {
		if refusals := r.evict(ctx, n, p.evict); len(refusals) > 0 {
			p.progress.message = "cannot evict: " + joinFew(refusals, "; ")
		}
	}
	if p.reboot {
		if err := r.createRebootPod(ctx, n.node, p.progress); client.IgnoreAlreadyExists(err) != nil {
			p.progress.message = "cannot create the pod that reboots the node: " + err.Error()
			if recordErr := r.record(ctx, n, p); recordErr != nil {
				return recordErr
			}
			return fmt.Errorf("create reboot pod: %w", err)
		}
	}
	if err := r.record(ctx, n, p); err != nil {
		return err
	}
	if spec := p.spec(n); spec != n.rblnNode.Spec {
		rblnNode := n.rblnNode.DeepCopy()
		rblnNode.Spec = spec
		if err := r.client.Patch(ctx, rblnNode, client.MergeFrom(n.rblnNode)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("write RBLNNode: %w", err)
		}
	}
	for _, pod := range p.remove {
		target := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
		if err := r.client.Delete(ctx, target, client.Preconditions{UID: &pod.UID}); err == nil {
			log.FromContext(ctx).Info("Deleted pod", "pod", nameOf(pod))
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete pod %s: %w", pod.Name, err)
		}
	}
	return nil
}

// patch returns the patch that brings the Node to the plan. The patch names the Node's resource version, so it cannot
// undo a newer state or someone's change to the taints.
func (p *plan) patch(n *nodeState) kube.NodePatch {
	annotations := p.progress.annotations()
	annotations[enabledAnnotation] = ""
	if p.enabled {
		annotations[enabledAnnotation] = valueIsTrue
	}
	if p.clearRequest {
		annotations[requestedAnnotation] = ""
	}
	patch := kube.NewNodePatch(n.node, map[string]string{stateLabel: string(p.progress.state)}, annotations)
	if p.taint != n.tainted() {
		taints := slices.DeleteFunc(slices.Clone(n.node.Spec.Taints), isOurTaint)
		if p.taint {
			taints = append(taints, corev1.Taint{Key: config.UpgradeTaint, Effect: corev1.TaintEffectNoSchedule})
		}
		patch.Spec.Taints = &taints
	}
	return patch
}

func (r *reconciler) record(ctx context.Context, n *nodeState, p plan) error {
	patch := p.patch(n)
	if patch.Empty() {
		return nil
	}
	if err := patch.Send(ctx, r.client, n.node.Name); err != nil {
		return fmt.Errorf("record the upgrade's state: %w", err)
	}
	before := n.progress()
	if before.state != p.progress.state {
		log.FromContext(ctx).Info("Upgrade state changed",
			"from", before.state, "to", p.progress.state, "message", p.progress.message)
	}
	for _, e := range eventsOf(before, p.progress, n.wanted.version) {
		r.events.Event(n.node, e.kind, e.reason, strings.ToValidUTF8(e.note[:min(len(e.note), maxMessage)], ""))
	}
	if before.state != p.progress.state || before.message != p.progress.message {
		for _, b := range p.blockers {
			r.events.Eventf(b.pod, corev1.EventTypeWarning, "BlocksDriverUpgrade",
				"Node %s cannot move to NPU driver version %s, because this pod %s", n.node.Name, n.wanted.version, b.why)
		}
	}
	return nil
}

type nodeEvent struct{ kind, reason, note string }

// eventsOf returns the vendor's Events for a change of state.
func eventsOf(before, after progress, version string) (all []nodeEvent) {
	switch {
	case before.state == after.state:
	case after.state == stateCordonRequired:
		all = append(all, nodeEvent{corev1.EventTypeNormal, "DriverUpgradeStarted", "Moving to driver version " + version})
	case before.step() == stateDrain && after.state == statePodRestart:
		all = append(all, nodeEvent{corev1.EventTypeNormal, "NodeDrained", "Drained for the driver upgrade"})
	case after.state == stateSkipped:
		all = append(all, nodeEvent{corev1.EventTypeWarning, "DriverUpgradeSkipped", after.message})
	case after.state == stateFailed:
		if after.failedIn == statePodRestart {
			all = append(all, nodeEvent{corev1.EventTypeWarning, "DriverUpgradePodStuck", after.message})
		}
		if after.failedIn == stateDrain {
			all = append(all, nodeEvent{corev1.EventTypeWarning, "NodeDrainFailed", after.message})
		}
		all = append(all, nodeEvent{corev1.EventTypeWarning, "DriverUpgradeFailed", after.message})
	case before.state == stateUncordonRequired && after.state == stateDone:
		all = append(all, nodeEvent{corev1.EventTypeNormal, "DriverUpgradeCompleted", "Reopened with driver version " + version})
	}
	return all
}
