package control_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/tests/lab/tools"
)

func TestDisruptionBudgetsBeforePolicyV1(t *testing.T) {
	t.Parallel()
	s := newBareSite(t, tools.OldestKubernetes)
	s.Client = newClient(t, s.restConfig)
	labels := map[string]string{"app": "llm"}
	for name, selector := range map[string]*metav1.LabelSelector{"llm": {MatchLabels: labels}, "empty": {}} {
		must(t, s.Create(t.Context(), &policyv1beta1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: policyv1beta1.PodDisruptionBudgetSpec{Selector: selector},
		}))
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Labels: labels}, Status: podIsUp}
	limiting, err := new(kube.DisruptionBudgets).Limiting(t.Context(), s.Client, pod)
	if err != nil || len(limiting) != 1 || limiting[0].Name != "llm" {
		t.Errorf("got %v, %v, want only the budget llm", limiting, err)
	}
}
