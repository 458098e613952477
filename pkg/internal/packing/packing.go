// Package packing steers NPU pods toward few nodes, so that whole blocks stay free for large jobs. It does no I/O.
//
// Each NPU node is in one of ten tiers, and a packed pod prefers each tier to the next. Every pod gets the same
// preferences, so admission reads nothing of the fleet, and a burst of pods cannot outdate them.
package packing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// TierLabel has a node's tier, from 0 for the nodes that fill first.
	TierLabel = rbln.Prefix + "npu.packing-tier"
	// Annotation is set to "false" on a pod that is not to be packed.
	Annotation = rbln.Prefix + "npu.packing"
	// Tiers is the number of tiers.
	Tiers = len(weights)
)

// weights fall by the same factor from tier to tier. The scheduler scales them so that the best tier with room scores
// 200, and the next then scores about 120. That lead outweighs the scheduler's liking for nodes with idle CPUs.
var weights = [...]int32{100, 60, 36, 22, 13, 8, 5, 3, 2, 1}

// Wanted reports whether an NPU pod may be packed. It is false for a pod that says itself where it wants to run.
func Wanted(pod *corev1.Pod) (bool, error) {
	switch value := pod.Annotations[Annotation]; strings.ToLower(strings.TrimSpace(value)) {
	case "false":
		return false, nil
	case "true", "":
	default:
		return false, fmt.Errorf(`the annotation %s is %.40q: set it to "true" or "false"`, Annotation, value)
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	hasItsNode := pod.Spec.NodeName != "" || (owner != nil && owner.Kind == "DaemonSet")
	return !hasItsNode && !hasOwnRules(pod), nil
}

// hasOwnRules ignores a required node affinity, which only says among which nodes the pod is packed.
func hasOwnRules(pod *corev1.Pod) bool {
	if len(pod.Spec.TopologySpreadConstraints) > 0 {
		return true
	}
	affinity := pod.Spec.Affinity
	if affinity == nil {
		return false
	}
	rules := 0
	if nodes := affinity.NodeAffinity; nodes != nil {
		rules += len(nodes.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if near := affinity.PodAffinity; near != nil {
		rules += len(near.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if apart := affinity.PodAntiAffinity; apart != nil {
		rules += len(apart.PreferredDuringSchedulingIgnoredDuringExecution)
		rules += len(apart.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return rules > 0
}

// Add gives a pod the preferences that pack it.
func Add(pod *corev1.Pod) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	preferred := &pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	for tier, weight := range weights {
		inTier := corev1.NodeSelectorRequirement{Key: TierLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{strconv.Itoa(tier)}}
		*preferred = append(*preferred, corev1.PreferredSchedulingTerm{
			Weight: weight, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{inTier}},
		})
	}
	// The scheduler spreads the pods of a Deployment or a Service, with as much weight as node affinity has, unless they
	// have a spread constraint of their own. This constraint selects no pod, so it only turns that default off.
	pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
		MaxSkew: 1, TopologyKey: TierLabel, WhenUnsatisfiable: corev1.ScheduleAnyway,
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{Annotation: "no-spreading"}},
	})
}

// Remove undoes Add. A pod that was copied from a packed pod, or that another webhook has given rules since, can
// then be judged afresh.
func Remove(pod *corev1.Pod) {
	isOurConstraint := func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == TierLabel && c.LabelSelector != nil && c.LabelSelector.MatchLabels[Annotation] != ""
	}
	if !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isOurConstraint) {
		return
	}
	pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints, isOurConstraint)
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return
	}
	preferred := &pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = slices.DeleteFunc(*preferred, func(term corev1.PreferredSchedulingTerm) bool {
		expressions := term.Preference.MatchExpressions
		return len(expressions) == 1 && expressions[0].Key == TierLabel
	})
}
