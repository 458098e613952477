package doctor

import (
	"cmp"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/refusal"
)

// reportRefusal reports an explanation from package refusal. The quote is the problem, so that it is never shortened.
func (c *checker) reportRefusal(name, explanation string) {
	cause, fix := refusal.Split(explanation)
	c.add(diagnosis{severity: Fault, check: "pod-refused", problem: cause, fix: cmp.Or(fix, "Follow the message.")}, name, "")
}

// agentIsRefused reports whether the policy already says why nodes have no agent pod.
func (c *checker) agentIsRefused() bool {
	if c.Policy == nil {
		return false
	}
	ready := meta.FindStatusCondition(c.Policy.Status.Conditions, v1beta1.PolicyReady)
	return ready != nil && ready.Reason == refusal.Reason
}

// toleratedByDaemonSets lists the taints for which Kubernetes gives every DaemonSet's pod a toleration.
var toleratedByDaemonSets = []string{
	corev1.TaintNodeUnschedulable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
}

// taintAgainstAgent returns a taint that keeps the agent's pod off a node, or nothing.
func (c *checker) taintAgainstAgent(node *corev1.Node) string {
	for _, set := range c.DaemonSets {
		if node == nil || set.Labels[rbln.ComponentLabel] != rbln.Agent {
			continue
		}
		for _, taint := range node.Spec.Taints {
			harmless := taint.Effect == corev1.TaintEffectPreferNoSchedule || slices.Contains(toleratedByDaemonSets, taint.Key)
			if !harmless && !schedulinghelper.TolerationsTolerateTaint(logr.Discard(), set.Spec.Template.Spec.Tolerations, &taint, true) {
				return taint.ToString()
			}
		}
	}
	return ""
}
