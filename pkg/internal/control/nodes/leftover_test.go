package nodes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

func TestHasLeftover(t *testing.T) {
	for name, spoil := range map[string]func(*corev1.Node, *v1alpha1.RBLNNode){
		"leftover":   nil,
		"not listed": func(n *corev1.Node, _ *v1alpha1.RBLNNode) { n.Status.Capacity = nil },
		"served": func(n *corev1.Node, _ *v1alpha1.RBLNNode) {
			n.Status.Capacity[rbln.Resource] = resource.MustParse("4")
		},
		"other API":  func(_ *corev1.Node, r *v1alpha1.RBLNNode) { r.Spec.API = v1alpha1.APIDevicePlugin },
		"old report": func(_ *corev1.Node, r *v1alpha1.RBLNNode) { r.Generation++ },
		"remembered": func(_ *corev1.Node, r *v1alpha1.RBLNNode) { r.Status.Conditions[0].Status = metav1.ConditionFalse },
	} {
		node := &corev1.Node{Status: corev1.NodeStatus{Capacity: corev1.ResourceList{rbln.Resource: resource.MustParse("0")}}}
		rblnNode := &v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}}
		rblnNode.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeDevicePluginGone, Status: metav1.ConditionTrue}}
		if spoil != nil {
			spoil(node, rblnNode)
		}
		if got := hasLeftover(node, rblnNode); got != (spoil == nil) {
			t.Errorf("%s: hasLeftover = %t", name, got)
		}
	}
}
