package nodes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

func TestOverlongOutOfService(t *testing.T) {
	annotation := strings.Repeat("x", maxOutOfService+1)
	for previous, want := range map[string]string{
		"":                               "",
		"a,b":                            "a,b",
		tooLongEntry + "a,b":             "a,b",
		"a " + strings.Repeat("1", 4090): "a ",
	} {
		if got, tooLong := OutOfService(annotation, previous); got != tooLongEntry+want || !tooLong {
			t.Errorf("after %.50q: %.80q, %t", previous, got, tooLong)
		}
	}
}

func TestUsable(t *testing.T) {
	node, spec := &corev1.Node{}, v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}
	node.Status.NodeInfo.BootID = "boot"
	for name, change := range map[string]func(*v1alpha1.RBLNNode){
		"ready":             func(*v1alpha1.RBLNNode) {},
		"earlier boot":      func(r *v1alpha1.RBLNNode) { r.Status.BootID = "earlier" },
		"earlier spec":      func(r *v1alpha1.RBLNNode) { r.Generation++ },
		"spec about to go":  func(r *v1alpha1.RBLNNode) { r.Spec.API = v1alpha1.APIDevicePlugin },
		"not ready":         func(r *v1alpha1.RBLNNode) { r.Status.Conditions[0].Status = metav1.ConditionFalse },
		"without condition": func(r *v1alpha1.RBLNNode) { r.Status.Conditions = nil },
	} {
		rblnNode := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Generation: 2}, Spec: spec, Status: v1alpha1.RBLNNodeStatus{
			BootID: "boot", ObservedGeneration: 2, Conditions: []metav1.Condition{{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue}},
		}}
		change(rblnNode)
		if got := usable(node, rblnNode, spec); got != (name == "ready") {
			t.Errorf("%s: usable = %t", name, got)
		}
	}
}
