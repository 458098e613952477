package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (e *nodeEvaluator) notSelected(node *corev1.Node) nodeResult {
	var details []string
	keys := map[string]bool{}
	if selector := e.pod.Spec.NodeSelector; len(selector) > 0 {
		details = append(details, "nodeSelector: "+labels.Set(selector).String())
		for key := range selector {
			keys[key] = true
		}
	}
	var required *corev1.NodeSelector
	if affinity := e.pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		required = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if required != nil {
		for _, term := range required.NodeSelectorTerms {
			var parts []string
			for _, expression := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				parts = append(parts, fmt.Sprintf("%s %s %v", expression.Key, expression.Operator, expression.Values))
				keys[expression.Key] = true
			}
			details = append(details, "affinity: "+strings.Join(parts, " and "))
		}
	}
	present := labels.Set{}
	for key := range keys {
		if value, found := node.Labels[key]; found {
			present[key] = value
		}
	}
	return refuse(excluded, NodeSelectorMismatch, fmt.Sprintf("Its node selector or affinity rules out node %s.", node.Name),
		"No NPU node matches. Correct the pod, or label a node; `kubectl get nodes -l "+config.PresentLabel+
			" --show-labels` shows what they have.",
		append(details, fmt.Sprintf("Node %s has %s", node.Name, cmp.Or(present.String(), "none of these labels")))...)
}

// untolerated returns a taint that keeps the pod off the node, among the taints whose key is considered. A cordon
// counts as a taint.
func (e *nodeEvaluator) untolerated(node *corev1.Node, considered func(key string) bool) (corev1.Taint, bool) {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{
			Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule,
		})
	}
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, e.pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule && considered(t.Key) }, true)
}

func taintedNode(node *corev1.Node, taint corev1.Taint, otherwise nodeResult) nodeResult {
	result := refuse(tainted, NodeTaint,
		fmt.Sprintf("Node %s has the taint %s, which the pod does not tolerate.", node.Name, taint.ToString()),
		fmt.Sprintf("If the pod belongs there, add the toleration {key: %s, operator: Exists, effect: %s}. Or lift the taint: "+
			"`kubectl taint node %s %[1]s-`.", taint.Key, taint.Effect, node.Name))
	switch {
	case taint.Key == corev1.TaintNodeUnschedulable:
		result.Fix = "The node is cordoned. When the work on it is done: `kubectl uncordon " + node.Name + "`."
	case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
		result.Fix = "Kubernetes sets this taint on a node in trouble: see `kubectl describe node " + node.Name + "`."
	case taint.Key == rbln.RestartTaint:
		result.Fix = "The node's agent is restarting, and the taint goes within seconds. If it stays, run `kubectl rbln doctor`."
	case taint.Key == rbln.ReservedTaint:
		result.Summary = fmt.Sprintf("Node %s is reserved for a pod that has preempted others there.", node.Name)
		result.Fix = "Wait: the node reopens when that pod has its NPUs, which is once the preempted pods have stopped."
	case taint.Key == v1beta1.StartupTaint:
		result.Fix = "With health.removeStartupTaint=true it goes once the node's NPUs are ready: run `kubectl rbln doctor`."
	}
	if otherwise.rank < undecided {
		result.shortfall = 1
		result.Details = []string{"Besides: " + otherwise.Summary}
		if taint.Key == corev1.TaintNodeUnschedulable {
			result.Details = []string{"Even without the cordon: " + otherwise.Summary}
		}
	}
	return result
}

func underUpgrade(node *corev1.Node, rblnNode *v1alpha1.RBLNNode) nodeResult {
	result := refuse(upgrading, UpgradeInProgress, fmt.Sprintf("Node %s is closed for a driver upgrade.", node.Name),
		"Wait: the node reopens once its NPUs have no holders and the new driver works. "+
			"`kubectl get rblndrivers -o yaml` shows the progress.")
	state := node.Labels[config.UpgradeStateLabel]
	if state != "" {
		result.Details = []string{strings.TrimSuffix("State "+state+": "+node.Annotations[config.UpgradeMessageAnnotation], ": ")}
	}
	if rblnNode != nil {
		ready := meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeReady)
		if ready != nil && ready.Status != metav1.ConditionTrue {
			result.Details = append(result.Details, "The node says: "+ready.Message)
		}
	}
	if state == config.UpgradeFailed {
		result.rank = notReady
		result.Summary = fmt.Sprintf("Node %s is closed because its driver upgrade has failed.", node.Name)
		result.Fix = "Remove that cause, or set the previous driver version again. The node then recovers by itself."
	}
	return result
}

func offersNothing(node *corev1.Node, cause string) nodeResult {
	return refuse(notReady, NodeNotReady, fmt.Sprintf("Node %s does not offer its NPUs now.", node.Name),
		"Run `kubectl rbln doctor`, which names the fix.", cause)
}
