package admission

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// sendThroughScheduler replaces spec.nodeName by an affinity to that node, since only the scheduler allocates claims.
func sendThroughScheduler(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" {
		return
	}
	onlyThatNode := corev1.NodeSelectorRequirement{
		Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeName},
	}
	affinity := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	nodes := ptr.Deref(affinity.NodeAffinity, corev1.NodeAffinity{})
	oneEmptyTerm := corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	required := ptr.Deref(nodes.RequiredDuringSchedulingIgnoredDuringExecution, oneEmptyTerm)
	selectsThatNode := func(r corev1.NodeSelectorRequirement) bool { return equality.Semantic.DeepEqual(r, onlyThatNode) }
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		if !slices.ContainsFunc(term.MatchFields, selectsThatNode) {
			term.MatchFields = append(term.MatchFields, onlyThatNode)
		}
	}
	nodes.RequiredDuringSchedulingIgnoredDuringExecution, affinity.NodeAffinity = &required, &nodes
	pod.Spec.Affinity, pod.Spec.NodeName = &affinity, ""
}

// keepSentThroughScheduler handles an update that brings back the spec.nodeName and the affinity that a pod's author
// wrote, as a second `kubectl apply` does. It restores the stored values of both fields. Any other change is left for
// the API server to refuse.
func keepSentThroughScheduler(pod, stored *corev1.Pod) {
	sent := pod.DeepCopy()
	sendThroughScheduler(sent)
	if pod.Spec.NodeName != "" && equality.Semantic.DeepEqual(sent.Spec.Affinity, stored.Spec.Affinity) {
		pod.Spec.Affinity, pod.Spec.NodeName = stored.Spec.Affinity, stored.Spec.NodeName
	}
}
