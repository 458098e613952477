package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
)

// DisruptionBudgets tells which budgets an eviction would count against. It reads each namespace's budgets once, and
// returns the same pointer for a budget every time. The zero value is ready for use.
type DisruptionBudgets struct {
	byNamespace map[string][]policyv1.PodDisruptionBudget
}

// Limiting returns the budgets that limit a pod's eviction, by the rules of the Eviction API. The API server evicts no
// pod that has more than one.
func (b *DisruptionBudgets) Limiting(ctx context.Context, live client.Reader, pod *corev1.Pod) ([]*policyv1.PodDisruptionBudget, error) {
	if pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil, nil
	}
	all, known := b.byNamespace[pod.Namespace]
	if !known {
		var err error
		if all, err = listDisruptionBudgets(ctx, live, pod.Namespace); err != nil {
			return nil, fmt.Errorf("list the disruption budgets of namespace %s: %w", pod.Namespace, err)
		}
		if b.byNamespace == nil {
			b.byNamespace = map[string][]policyv1.PodDisruptionBudget{}
		}
		b.byNamespace[pod.Namespace] = all
	}
	var covering []*policyv1.PodDisruptionBudget
	for i := range all {
		// The API server also ignores a budget whose selector is invalid.
		if selector, err := metav1.LabelSelectorAsSelector(all[i].Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			covering = append(covering, &all[i])
		}
	}
	if len(covering) == 1 && !podinfo.Ready(pod) && letsUnhealthyPodsGo(covering[0]) {
		return nil, nil
	}
	return covering, nil
}

// DisruptionsAllowed returns how many evictions a budget allows now. It allows none until its status follows its spec.
func DisruptionsAllowed(budget *policyv1.PodDisruptionBudget) int {
	if budget.Status.ObservedGeneration < budget.Generation {
		return 0
	}
	return int(budget.Status.DisruptionsAllowed)
}

func letsUnhealthyPodsGo(budget *policyv1.PodDisruptionBudget) bool {
	isMet := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	return isMet || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
}

func listDisruptionBudgets(ctx context.Context, live client.Reader, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	var list policyv1.PodDisruptionBudgetList
	if err := live.List(ctx, &list, client.InNamespace(namespace)); !meta.IsNoMatchError(err) {
		return list.Items, err
	}
	// Kubernetes 1.20 has only v1beta1. Its fields are the same, but its empty selector selects no pod.
	beta := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudgetList"}}
	if err := live.List(ctx, beta, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(beta.UnstructuredContent(), &list); err != nil {
		return nil, err
	}
	for i := range list.Items {
		if spec := &list.Items[i].Spec; spec.Selector != nil && len(spec.Selector.MatchLabels)+len(spec.Selector.MatchExpressions) == 0 {
			spec.Selector = nil
		}
	}
	return list.Items, nil
}
