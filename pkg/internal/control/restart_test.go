package control_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/lab/tools"
)

func (s *site) awaitRestartTaint(t *testing.T, name string, wanted bool) *corev1.Node {
	t.Helper()
	var node *corev1.Node
	eventually(t, func() error {
		node = &corev1.Node{}
		must(t, s.Get(t.Context(), client.ObjectKey{Name: name}, node))
		if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == rbln.RestartTaint }) != wanted {
			return fmt.Errorf("node %s has the taints %v", name, node.Spec.Taints)
		}
		return nil
	})
	return node
}

// addReadyAgent plays the DaemonSet controller and the kubelet.
func (s *site) addReadyAgent(t *testing.T, name, node string) *corev1.Pod {
	t.Helper()
	set := agentSet()
	s.await(t, set, exists)
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = namespace, name, node
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	must(t, s.Create(t.Context(), pod))
	ready := []byte(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)
	must(t, s.Status().Patch(t.Context(), pod, client.RawPatch(types.MergePatchType, ready)))
	return pod
}

func TestRestartTaint(t *testing.T) {
	t.Parallel()
	const name = "npu"
	s := newSite(t, tools.OldestKubernetes)
	stop := s.startController(t)
	others := s.addNode(t, name, corev1.Taint{Key: "example.com/team", Effect: corev1.TaintEffectPreferNoSchedule}).Spec.Taints
	status := readyStatus()
	status.API = v1alpha1.APIDevicePlugin
	s.report(t, name, status)
	// A family's resource shows that the cache keeps more than the generic name.
	advertise := func(count string) {
		s.setNodeStatus(t, name, `{"allocatable":{"`+rbln.AtomResource+`":"`+count+`"}}`)
	}
	advertise("8")
	s.awaitRestartTaint(t, name, true)
	first := s.addReadyAgent(t, "first", name)
	s.awaitRestartTaint(t, name, false)

	// No kubelet runs here, so the pod stays terminating.
	must(t, s.Delete(t.Context(), first))
	s.awaitRestartTaint(t, name, true)
	advertise("0")
	s.awaitRestartTaint(t, name, false)
	advertise("8")
	s.awaitRestartTaint(t, name, true)

	// The next controller lifts what the last one left.
	stop()
	second := s.addReadyAgent(t, "second", name)
	s.startController(t)
	s.awaitRestartTaint(t, name, false)

	must(t, s.Delete(t.Context(), second))
	s.awaitRestartTaint(t, name, true)
	must(t, s.Delete(t.Context(), &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}))
	if diff := cmp.Diff(others, s.awaitRestartTaint(t, name, false).Spec.Taints); diff != "" {
		t.Errorf("the other taints (-want +got):\n%s", diff)
	}
}

func TestWaitingPodsAreWokenWhenTheAgentReturns(t *testing.T) {
	t.Parallel()
	const woken = "rebellions.ai/npu-agent-returned"
	f := &fleet{site: newSite(t, tools.DefaultKubernetes)}
	f.startController(t)
	must(t, f.Create(t.Context(), &corev1.Namespace{ObjectMeta: named(jobsNamespace)}))
	f.addNode(t, "n1")
	f.report(t, "n1", readyStatus())
	withClaim := func(pod *corev1.Pod) {
		withoutLimits(pod)
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: f.allocatedClaim(t, pod.Name)}}
	}
	waiting, web := f.job(t, "waiting", withClaim), f.job(t, "web", withoutNPU)
	running := f.job(t, "running", withClaim, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}
	})
	f.awaitQuiet(t)

	f.addReadyAgent(t, "agent", "n1")
	f.await(t, waiting, func() bool { return waiting.Annotations[woken] != "" })
	f.awaitQuiet(t)
	for _, pod := range []*corev1.Pod{running, web} {
		if f.await(t, pod, exists); pod.Annotations[woken] != "" {
			t.Errorf("pod %s was woken too", pod.Name)
		}
	}
}
