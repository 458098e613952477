package control_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

// The test stands in for the DaemonSet controller, and records what the API server's own admission answers.
func TestPolicyQuotesWhatRefusedTheAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	s.patch(t, &corev1.Namespace{ObjectMeta: named(namespace)}, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}`)
	s.startController(t)
	set := agentSet()
	s.await(t, set, exists)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "agent"}, Spec: set.Spec.Template.Spec}
	refused := s.Create(t.Context(), pod, client.DryRunAll)
	if refused == nil {
		t.Fatal("the level is not enforced")
	}
	must(t, s.Create(t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: "refused"},
		InvolvedObject: corev1.ObjectReference{Kind: "DaemonSet", Namespace: namespace, Name: set.Name, UID: set.UID},
		Reason:         "FailedCreate", Message: "Error creating: " + refused.Error(), LastTimestamp: metav1.Now(),
	}))
	policy := s.awaitPolicy(t, "rbln-cluster-policy", "PodRefused")
	message := meta.FindStatusCondition(policy.Status.Conditions, v1beta1.PolicyReady).Message
	if !strings.Contains(message, `violates PodSecurity "baseline`) || !strings.HasSuffix(message, "enforce=privileged") {
		t.Errorf("the message lacks the cause or the fix: %s", message)
	}

	s.await(t, set, exists)
	set.Status.ObservedGeneration = set.Generation
	must(t, s.Status().Update(t.Context(), set))
	s.awaitPolicy(t, "rbln-cluster-policy", "NoRBLNNodesDiscovered")
}
