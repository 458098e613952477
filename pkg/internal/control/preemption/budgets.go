package preemption

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
)

// budgets tells which disruption budget an eviction would count against. The API server checks one eviction at a time,
// so without this a preemption could evict half of its victims and then be refused. The zero value is ready for use.
type budgets struct {
	stored kube.DisruptionBudgets
	shared map[*policyv1.PodDisruptionBudget]*preempt.Budget
}

// of returns nil for a pod whose eviction no budget limits.
func (b *budgets) of(ctx context.Context, live client.Reader, pod *corev1.Pod) (*preempt.Budget, error) {
	limiting, err := b.stored.Limiting(ctx, live, pod)
	switch {
	case err != nil || len(limiting) == 0:
		return nil, err
	case len(limiting) > 1:
		return &preempt.Budget{}, nil // The API server evicts no pod that has two budgets.
	}
	if b.shared == nil {
		b.shared = map[*policyv1.PodDisruptionBudget]*preempt.Budget{}
	}
	budget := limiting[0]
	if b.shared[budget] == nil {
		b.shared[budget] = &preempt.Budget{Allowed: kube.DisruptionsAllowed(budget)}
	}
	return b.shared[budget], nil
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
