package restart

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

func podOf(component string, ready corev1.ConditionStatus) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: rbln.Labels(component)},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
	}
}

func TestNeedsTaint(t *testing.T) {
	serving, starting := podOf(rbln.Agent, corev1.ConditionTrue), podOf(rbln.Agent, corev1.ConditionFalse)
	terminating := serving
	terminating.DeletionTimestamp = new(metav1.Now())
	withPods := func(pods ...corev1.Pod) func(*nodeState) {
		return func(s *nodeState) { s.pods = pods }
	}
	advertising := func(workload v1alpha1.Workload, name corev1.ResourceName, count string) func(*nodeState) {
		return func(s *nodeState) {
			s.rblnNode.Status.Workload = workload
			s.node.Status.Allocatable = corev1.ResourceList{name: resource.MustParse(count)}
		}
	}
	const containers, vms = v1alpha1.WorkloadContainer, v1alpha1.WorkloadVMPassthrough

	// Each case changes a device-plugin node that advertises NPUs and has no agent pod.
	for _, tc := range []struct {
		name   string
		change func(*nodeState)
		want   bool
	}{
		{"no agent", withPods(), true},
		{"serving agent", withPods(serving), false},
		{"terminating agent", withPods(terminating), true},
		{"starting or crashed agent", withPods(starting), true},
		{"serving agent beside a pod that cannot end", withPods(terminating, serving), false},
		{"only the driver pod is ready", withPods(podOf(rbln.Driver, corev1.ConditionTrue)), true},
		{"nothing allocatable any more", advertising(containers, rbln.Resource, "0"), false},
		{"a family's resource", advertising(containers, rbln.AtomResource, "4"), true},
		{"virtual functions", advertising(containers, rbln.Resource+"-vf4", "4"), true},
		{"virtual machines", advertising(vms, "rebellions.ai/RBLN-CA25_PF", "4"), true},
		{"another plugin's virtual machines", advertising(containers, "rebellions.ai/RBLN-CA25_PF", "4"), false},
		{"DRA", func(s *nodeState) { s.rblnNode.Spec.API, s.rblnNode.Status.API = v1alpha1.APIDRA, v1alpha1.APIDRA }, false},
		{"changing to DRA", func(s *nodeState) { s.rblnNode.Spec.API = v1alpha1.APIDRA }, false},
		{"withdrawn", func(s *nodeState) { s.rblnNode.Spec.Withdrawal = "the node is skipped" }, false},
		{"the vendor's plugin still serves", func(s *nodeState) { s.rblnNode.Status.API = v1alpha1.APINone }, false},
		{"no RBLNNode", func(s *nodeState) { s.rblnNode = &v1alpha1.RBLNNode{} }, false},
		{"no policy", func(s *nodeState) { s.hasPolicy = false }, false},
		{"node is down", func(s *nodeState) {
			s.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}, false},
	} {
		state := nodeState{node: &corev1.Node{}, rblnNode: &v1alpha1.RBLNNode{}, hasPolicy: true}
		state.rblnNode.Spec.API, state.rblnNode.Status.API = v1alpha1.APIDevicePlugin, v1alpha1.APIDevicePlugin
		advertising(containers, rbln.Resource, "8")(&state)
		tc.change(&state)
		if got := state.needsTaint(); got != tc.want {
			t.Errorf("%s: needsTaint() = %t, want %t", tc.name, got, tc.want)
		}
	}
}
