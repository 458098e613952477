package preemption

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/preempt"
)

// budgets tells which disruption budget an eviction would count against. The API server checks one eviction at a time,
// so without this a preemption could evict half of its victims and then be refused. The zero value is ready for use.
type budgets struct{ byNamespace map[string][]budget }

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	shared   *preempt.Budget
}

// of returns nil for a pod whose eviction no budget limits. It follows the rules of the Eviction API.
func (b *budgets) of(ctx context.Context, live client.Reader, pod *corev1.Pod) (*preempt.Budget, error) {
	if pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil, nil
	}
	all, err := b.read(ctx, live, pod.Namespace)
	if err != nil {
		return nil, err
	}
	var covering []budget
	for _, candidate := range all {
		if candidate.selector.Matches(labels.Set(pod.Labels)) {
			covering = append(covering, candidate)
		}
	}
	switch {
	case len(covering) == 0:
		return nil, nil
	case len(covering) > 1:
		return &preempt.Budget{}, nil // The API server evicts no pod that has two budgets.
	case !podinfo.Ready(pod) && covering[0].letsUnhealthyPodsGo():
		return nil, nil
	}
	return covering[0].shared, nil
}

func (b budget) letsUnhealthyPodsGo() bool {
	isMet := b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
	return isMet || ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
}

func (b *budgets) read(ctx context.Context, live client.Reader, namespace string) ([]budget, error) {
	if known, found := b.byNamespace[namespace]; found {
		return known, nil
	}
	var list policyv1.PodDisruptionBudgetList
	if err := live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list the disruption budgets of namespace %s: %w", namespace, err)
	}
	var all []budget
	for i := range list.Items {
		stored := &list.Items[i]
		selector, err := metav1.LabelSelectorAsSelector(stored.Spec.Selector)
		if err != nil {
			continue // The API server ignores such a budget too.
		}
		shared := &preempt.Budget{}
		if stored.Status.ObservedGeneration >= stored.Generation {
			shared.Allowed = int(stored.Status.DisruptionsAllowed)
		}
		all = append(all, budget{stored, selector, shared})
	}
	if b.byNamespace == nil {
		b.byNamespace = map[string][]budget{}
	}
	b.byNamespace[namespace] = all
	return all, nil
}

// allowAll reports whether the budgets let all these pods be evicted together.
func (b *budgets) allowAll(ctx context.Context, live client.Reader, pods []*corev1.Pod) (bool, error) {
	evictions := map[*preempt.Budget]int{}
	for _, pod := range pods {
		budget, err := b.of(ctx, live, pod)
		if err != nil {
			return false, err
		}
		evictions[budget]++
		if budget != nil && evictions[budget] > budget.Allowed {
			return false, nil
		}
	}
	return true, nil
}
