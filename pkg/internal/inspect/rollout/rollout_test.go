package rollout

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
)

func TestPlanAndProgress(t *testing.T) {
	cluster := fake.NewClientBuilder().WithScheme(kube.Scheme()).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).
		WithObjects(
			&v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: "policy"}},
			&v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "main"}, Spec: v1alpha1.RBLNDriverSpec{Version: "2"}},
		)
	node := func(name, state, message string) {
		report := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
		report.Status.Driver.Version = "1"
		cluster.WithObjects(report, &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{driverpool.OwnerLabel: "main", config.UpgradeStateLabel: state},
			Annotations: map[string]string{config.UpgradeMessageAnnotation: message},
		}})
	}
	pod := func(name, node string, owners ...metav1.OwnerReference) {
		limits := corev1.ResourceList{"rebellions.ai/npu": resource.MustParse("1")}
		cluster.WithObjects(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, OwnerReferences: owners},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: limits}}}},
		})
	}
	const turn = "waiting for its turn: maxParallelUpgrades nodes are upgrading or have failed"
	node("a", "upgrade-done", "")
	node("b", "upgrade-required", turn)
	node("c", "upgrade-required", turn)
	node("d", "upgrade-required", "waiting for the node to become Ready")
	node("e", "upgrade-failed", "a crash loop")
	pod("llm", "b", metav1.OwnerReference{Kind: "ReplicaSet", Name: "llm", Controller: new(true)})
	pod("notebook", "c")

	report, err := Read(t.Context(), cluster.Build(), nil, false)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(`Degraded: 1 of 5 nodes done, 0 upgrading, 3 waiting, 0 skipped, 1 failed.

NODE  STATE             DRIVER  DETAIL
e     upgrade-failed    1 -> 2  a crash loop
b     upgrade-required  1 -> 2  will evict team/llm
c     upgrade-required  1 -> 2  will be skipped: pod team/notebook has no controller: set npuPodDeletion.force
d     upgrade-required  1 -> 2  waiting for the node to become Ready
`, report.Text()); diff != "" {
		t.Errorf("output (-want +got):\n%s", diff)
	}
}
