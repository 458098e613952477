package preemption

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
)

const podsPageSize = 500

// neighbours has the pods that a waiting pod's required affinity, anti-affinity and spread rules select.
type neighbours struct {
	near, apart []selectedPods
	spread      []spreadRule
}

// selectedPods are the pods that one rule selects.
type selectedPods struct {
	topologyKey string
	pods        []placedPod
	// selectsItself says that the rule also selects the waiting pod.
	selectsItself bool
}

type placedPod struct {
	uid         types.UID
	node        string
	terminating bool
}

type spreadRule struct {
	corev1.TopologySpreadConstraint
	selectedPods
}

// checkNeighbours is for the rules between pods. Of other pods' anti-affinity it checks only that of the node's own pods.
func (e *examiner) checkNeighbours(ctx context.Context, node *corev1.Node, staying []*corev1.Pod, gone map[types.UID]bool) error {
	for _, other := range staying {
		for _, term := range antiAffinityOf(other) {
			_, inTopology := node.Labels[term.TopologyKey]
			if inTopology && mayInclude(term, other.Namespace, e.pod.Namespace) && selects(term.LabelSelector, e.pod) {
				return obstacle("the anti-affinity of another pod keeps it off")
			}
		}
	}
	if e.neighbours == nil {
		found, err := e.readNeighbours(ctx)
		if err != nil {
			return err
		}
		e.neighbours = found
	}
	for _, rule := range e.neighbours.apart {
		domain, inTopology := node.Labels[rule.topologyKey]
		if inTopology && e.countByDomain(rule, gone, nil)[domain] > 0 {
			return obstacle("its pod anti-affinity is not met")
		}
	}
	for _, rule := range e.neighbours.near {
		domain, inTopology := node.Labels[rule.topologyKey]
		isFirstOfItsKind := len(rule.pods) == 0 && rule.selectsItself
		if !inTopology || (e.countByDomain(rule, gone, nil)[domain] == 0 && !isFirstOfItsKind) {
			return obstacle("its pod affinity is not met")
		}
	}
	for _, rule := range e.neighbours.spread {
		if !e.allowsSkew(rule, node, gone) {
			return obstacle("its topology spread constraint is not met")
		}
	}
	return nil
}

// countByDomain has an entry for each value of the topology key. If counts is set, it picks the nodes to look at.
func (e *examiner) countByDomain(rule selectedPods, gone map[types.UID]bool, counts func(*corev1.Node) bool) map[string]int {
	podsByNode := map[string]int{}
	for _, pod := range rule.pods {
		if !gone[pod.uid] {
			podsByNode[pod.node]++
		}
	}
	byDomain := map[string]int{}
	for i := range e.fleet.allNodes {
		node := &e.fleet.allNodes[i]
		if domain, found := node.Labels[rule.topologyKey]; found && (counts == nil || counts(node)) {
			byDomain[domain] += podsByNode[node.Name]
		}
	}
	return byDomain
}

func (e *examiner) allowsSkew(rule spreadRule, node *corev1.Node, gone map[types.UID]bool) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(e.pod)
	honoursAffinity := ptr.Deref(rule.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
	honoursTaints := ptr.Deref(rule.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
	byDomain := e.countByDomain(rule.selectedPods, gone, func(other *corev1.Node) bool {
		if matches, _ := affinity.Match(other); honoursAffinity && !matches {
			return false
		}
		return !honoursTaints || toleratesNode(e.pod, other)
	})
	domain, inTopology := node.Labels[rule.TopologyKey]
	pods, counted := byDomain[domain]
	if !inTopology || !counted {
		return false
	}
	if rule.selectsItself {
		pods++
	}
	fewest := 0
	if len(byDomain) >= int(ptr.Deref(rule.MinDomains, 1)) {
		fewest = slices.Min(slices.Collect(maps.Values(byDomain)))
	}
	return pods-fewest <= int(rule.MaxSkew)
}

// readNeighbours does not read namespaces' labels. It takes a namespaceSelector to match every namespace where that makes
// the rule stricter, and otherwise to match none, so that a doubt evicts nobody.
func (e *examiner) readNeighbours(ctx context.Context) (*neighbours, error) {
	found := &neighbours{}
	for _, term := range antiAffinityOf(e.pod) {
		namespaces := namespacesOf(term, e.pod.Namespace)
		if term.NamespaceSelector != nil {
			namespaces = []string{metav1.NamespaceAll}
		}
		selected, err := e.selectPods(ctx, term.TopologyKey, term.LabelSelector, namespaces)
		if err != nil {
			return nil, err
		}
		found.apart = append(found.apart, selected)
	}
	for _, term := range affinityOf(e.pod) {
		selected, err := e.selectPods(ctx, term.TopologyKey, term.LabelSelector, namespacesOf(term, e.pod.Namespace))
		if err != nil {
			return nil, err
		}
		found.near = append(found.near, selected)
	}
	for _, constraint := range e.pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		selected, err := e.selectPods(ctx, constraint.TopologyKey, constraint.LabelSelector, []string{e.pod.Namespace})
		if err != nil {
			return nil, err
		}
		selected.pods = slices.DeleteFunc(selected.pods, func(pod placedPod) bool { return pod.terminating })
		found.spread = append(found.spread, spreadRule{constraint, selected})
	}
	return found, nil
}

func (e *examiner) selectPods(ctx context.Context, key string, asked *metav1.LabelSelector, namespaces []string) (selectedPods, error) {
	selected := selectedPods{topologyKey: key}
	selector, err := metav1.LabelSelectorAsSelector(asked)
	if err != nil {
		return selected, obstaclef("one of its label selectors is not valid: %v", err)
	}
	if asked == nil {
		return selected, nil
	}
	for _, namespace := range namespaces {
		includesOwn := namespace == metav1.NamespaceAll || namespace == e.pod.Namespace
		selected.selectsItself = selected.selectsItself || (includesOwn && selects(asked, e.pod))
		options := []client.ListOption{client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}}
		for page, err := range kube.Pages[corev1.PodList](ctx, e.live, podsPageSize, options...) {
			if err != nil {
				return selected, fmt.Errorf("list the pods that a scheduling rule selects: %w", err)
			}
			for i := range page.Items {
				if pod := &page.Items[i]; pod.Spec.NodeName != "" && !podinfo.Finished(pod) {
					selected.pods = append(selected.pods, placedPod{pod.UID, pod.Spec.NodeName, pod.DeletionTimestamp != nil})
				}
			}
		}
	}
	return selected, nil
}

func selects(asked *metav1.LabelSelector, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(asked)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// namespacesOf returns the namespaces that a term surely includes. own is that of the term's pod.
func namespacesOf(term corev1.PodAffinityTerm, own string) []string {
	switch selector := term.NamespaceSelector; {
	case selector == nil && len(term.Namespaces) == 0:
		return []string{own}
	case selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0:
		return []string{metav1.NamespaceAll}
	}
	return term.Namespaces
}

func mayInclude(term corev1.PodAffinityTerm, own, namespace string) bool {
	return term.NamespaceSelector != nil || slices.Contains(namespacesOf(term, own), namespace)
}

func affinityOf(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return nil
	}
	return pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func antiAffinityOf(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}
