package drain

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
	"rbln-npu-operator/pkg/internal/maintenance"
)

// world has one node with two cards. It plays the controller, the agent and the Eviction API.
type world struct {
	*clusterinfotest.Cluster
	node *clusterinfotest.Node
	// refusals is how many more evictions a budget refuses.
	refusals  int
	agentDown bool
	evicted   []string
	out       strings.Builder
}

func newWorld() *world {
	w := &world{Cluster: clusterinfotest.New()}
	w.node = w.AddNode("n", v1alpha1.APIDRA, 8)
	w.node.RBLNNode.Status.Devices[1].MetricsName = "rbln7"
	return w
}

func (w *world) addPod(name string, position int) *corev1.Pod {
	w.AddClaim(name, "n", position)
	w.node.Hold(v1alpha1.HolderClaim, name, position)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "set", Controller: new(true)}}
	pod.Spec = corev1.PodSpec{NodeName: "n", RestartPolicy: corev1.RestartPolicyAlways}
	pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{ResourceClaimName: &name}}
	w.Others = append(w.Others, pod)
	return pod
}

func (w *world) connect(t *testing.T) *Node {
	inner := w.Reader().(client.WithWatch)
	get := func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
		err := inner.Get(ctx, key, object)
		if report, isReport := object.(*v1alpha1.RBLNNode); isReport && err == nil {
			w.updateReport(report, annotations(t, inner)[v1alpha1.OutOfServiceAnnotation])
		}
		return err
	}
	clientset := fake.NewClientset()
	clientset.Resources = []*metav1.APIResourceList{{
		GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: "pods/eviction", Kind: "Eviction", Group: "policy", Version: "v1"}},
	}}
	clientset.PrependReactor("get", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		pod := &corev1.Pod{}
		return true, pod, inner.Get(t.Context(), client.ObjectKey{Namespace: "team", Name: action.(clienttesting.GetAction).GetName()}, pod)
	})
	clientset.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if w.refusals > 0 {
			w.refusals--
			err := apierrors.NewTooManyRequests("Cannot evict pod", 0)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The budget llm needs 2 pods"}}
			return true, nil, err
		}
		eviction := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		w.evicted = append(w.evicted, eviction.Name)
		return true, nil, inner.Delete(t.Context(), &corev1.Pod{ObjectMeta: eviction.ObjectMeta})
	})
	return &Node{Name: "n", Client: interceptor.NewClient(inner, interceptor.Funcs{Get: get}), Clientset: clientset, Out: &w.out}
}

func (w *world) updateReport(report *v1alpha1.RBLNNode, list string) {
	report.Spec.OutOfService = list
	if w.agentDown {
		report.Generation++
		return
	}
	for i, device := range report.Status.Devices {
		if maintenance.Parse(list).Covers(device) {
			report.Status.Devices[i].Reason = "out of service"
		}
	}
	for i, holder := range report.Status.Holders {
		if strings.Contains(strings.Join(w.evicted, " "), holder.Name) {
			report.Status.Holders[i].Devices = nil
		}
	}
}

func annotations(t *testing.T, reader client.Reader) map[string]string {
	node := &corev1.Node{}
	if err := reader.Get(t.Context(), client.ObjectKey{Name: "n"}, node); err != nil {
		t.Fatal(err)
	}
	return node.Annotations
}

func TestDrainsAddUpAndReturnOneByOne(t *testing.T) {
	w := newWorld()
	w.node.KubeNode.Annotations[v1alpha1.OutOfServiceAnnotation] = "replaced-card"
	n := w.connect(t)
	const chip = "npu-0000-01-00-0"
	for _, step := range []struct{ command, list, failure string }{
		{"drain rbln7", "replaced-card," + chip, ""},
		{"drain card1 01:00.0", "replaced-card," + chip + ",card1", ""},
		{"drain card0 rbln9", "replaced-card," + chip + ",card1", `no chip or card "rbln9"`},
		{"drain", "replaced-card," + chip + ",card1,all", ""},
		{"return", "replaced-card," + chip + ",card1", ""},
		{"return", "replaced-card," + chip + ",card1", ""},
		{"return 05:00.0", "replaced-card," + chip + ",card1", "as part of card1 (fan)"},
		{"drain card0", "replaced-card," + chip + ",card1,card0", ""},
		{"return card0", "replaced-card," + chip + ",card1", ""},
		{"return card0 replaced-card", "card1", ""},
		{"return card1", "", ""},
	} {
		var err error
		if words := strings.Fields(step.command); words[0] == "drain" {
			err = n.Drain(t.Context(), words[1:], Options{Reason: "fan"})
		} else {
			err = n.Return(t.Context(), words[1:])
		}
		if (err == nil) != (step.failure == "") || err != nil && !strings.Contains(err.Error(), step.failure) {
			t.Fatalf("%s: error %v, want %q", step.command, err, step.failure)
		}
		if got := annotations(t, n.Client)[v1alpha1.OutOfServiceAnnotation]; got != step.list {
			t.Fatalf("%s: the list is %q, want %q", step.command, got, step.list)
		}
	}
	if left := annotations(t, n.Client); len(left) > 0 {
		t.Errorf("annotations are left: %v", left)
	}
}

func TestDrainMovesOnlyHoldersWithinTheirBudget(t *testing.T) {
	t.Parallel()
	w := newWorld()
	w.addPod("llm", 1)
	w.addPod("neighbour", 2)
	w.refusals = 1
	if err := w.connect(t).Drain(t.Context(), []string{"rbln7"}, Options{Reason: "ECC errors", Timeout: time.Minute}); err != nil {
		t.Fatal(err)
	}
	want := `Out of service on n: npu-0000-01-00-0 (ECC errors)
Waiting to evict pod team/llm: The budget llm needs 2 pods
Evicted pod team/llm
Drained. Afterwards, run: kubectl rbln return n npu-0000-01-00-0
`
	if w.out.String() != want {
		t.Errorf("got\n%swant\n%s", &w.out, want)
	}
}

func TestAPodThatHasOnlyBookedAChipHoldsIt(t *testing.T) {
	report := &v1alpha1.RBLNNode{}
	report.Status.Devices = []v1alpha1.Device{{Name: "npu-0000-01-00-0", BookedFor: "team/pulling"}, {Name: "npu-0000-02-00-0"}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "pulling"}}
	pods, _ := holdersOf(report, maintenance.Parse("npu-0000-01-00-0"), []kube.Holder{{Pod: pod, Holds: []kube.Hold{{ByPlugin: true}}}})
	if len(pods) != 1 {
		t.Errorf("%d pods are to be moved, want 1", len(pods))
	}
}

func TestWhichPodsAreEvicted(t *testing.T) {
	for name, test := range map[string]struct {
		edit  func(*world, *corev1.Pod)
		force bool
		want  string
	}{
		"bare":        {func(_ *world, p *corev1.Pod) { p.OwnerReferences = nil }, false, "no controller would replace it"},
		"bare, force": {func(_ *world, p *corev1.Pod) { p.OwnerReferences = nil }, true, "Evicted pod"},
		"runs once":   {func(_ *world, p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }, false, "for a failure"},
		"agent down":  {func(w *world, _ *corev1.Pod) { w.agentDown = true }, true, "agent has not acted"},
		"named claim": {func(_ *world, p *corev1.Pod) {
			p.Spec.ResourceClaims = []corev1.PodResourceClaim{{ResourceClaimName: new("llm")}}
		}, true, "through claim llm"},
		"device plugin": {func(w *world, p *corev1.Pod) {
			limits := corev1.ResourceList{"rebellions.ai/npu": resource.MustParse("1")}
			p.Status, p.Spec.Containers = corev1.PodStatus{}, []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: limits}}}
			w.node.RBLNNode.Status.Holders[0].Kind = v1alpha1.HolderPod
		}, false, "Evicted pod"},
	} {
		w := newWorld()
		test.edit(w, w.addPod("llm", 1))
		err := w.connect(t).Drain(t.Context(), []string{"card0"}, Options{Reason: "fan", Force: test.force})
		// With no time to wait, no case sees its pod go.
		if err == nil || !strings.Contains(w.out.String()+err.Error(), test.want) || (len(w.evicted) == 1) != (test.want == "Evicted pod") {
			t.Errorf("%s: evicted %v and printed %q with the error %v, want %q", name, w.evicted, &w.out, err, test.want)
		}
	}
}
