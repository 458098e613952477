package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// arena is a node of eight chips with a team of its own, both called name. The test plays its scheduler and its kubelet.
type arena struct {
	*team
	site *site
}

func (s *site) addPriorityClasses(t *testing.T) {
	for name, value := range map[string]int32{"low": -10, "middle": 10, "urgent": 100} {
		must(t, s.Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: named(name), Value: value}))
	}
	never := &schedulingv1.PriorityClass{ObjectMeta: named("patient"), Value: 100, PreemptionPolicy: new(corev1.PreemptNever)}
	must(t, s.Create(t.Context(), never))
}

func (s *site) addArena(t *testing.T, name string) arena {
	t.Helper()
	s.addChips(t, name, v1alpha1.APIDRA)
	node, rblnNode := &corev1.Node{ObjectMeta: named(name)}, &v1alpha1.RBLNNode{ObjectMeta: named(name)}
	must(t, s.Status().Patch(t.Context(), node, client.RawPatch("application/merge-patch+json",
		[]byte(`{"status": {"allocatable": {"cpu": "8", "pods": "100"}}}`))))
	s.await(t, rblnNode, exists)
	slice := &resourcev1.ResourceSlice{ObjectMeta: named(name), Spec: resourcev1.ResourceSliceSpec{
		Driver: rbln.DRADriver, NodeName: &name, Pool: resourcev1.ResourcePool{Name: name, ResourceSliceCount: 1},
	}}
	for _, device := range rblnNode.Status.Devices {
		attributes := kube.ReportedAttributes(rblnNode, device)
		attributes["uuid"] = resourcev1.DeviceAttribute{StringValue: new("uuid-" + device.Name)}
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{Name: device.Name, Attributes: attributes})
	}
	must(t, s.Create(t.Context(), slice))
	return arena{s.addTeam(t, name), s}
}

type podEdit func(*corev1.Pod)

func (a arena) newPod(name, claim, class string, edits []podEdit) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{
		PriorityClassName: class, Containers: []corev1.Container{{Name: "main", Image: "job"}},
		ResourceClaims: []corev1.PodResourceClaim{{Name: "npus", ResourceClaimName: &claim}},
		NodeSelector:   map[string]string{corev1.LabelHostname: a.name},
	}}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func labelled(key, value string) podEdit {
	return func(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value) }
}

// hold runs pods, whose names are joined by "+", that share a claim on so many chips from the first.
func (a arena) hold(names, class string, first, chips int, edits ...podEdit) {
	a.t.Helper()
	claim := countClaim(strings.ReplaceAll(names, "+", "-"), rbln.DRADriver, int64(chips))
	a.create(claim)
	var pods []*corev1.Pod
	for name := range strings.SplitSeq(names, "+") {
		pod := a.newPod(name, claim.Name, class, edits)
		pod.Spec.NodeName = a.name
		a.create(pod)
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: "True"}}}
		must(a.t, a.Status().Update(a.t.Context(), pod))
		pods = append(pods, pod)
	}
	must(a.t, a.allocate(claim, first, chips, pods...))
}

func (a arena) allocate(claim *resourcev1.ResourceClaim, first, chips int, pods ...*corev1.Pod) error {
	claim = claim.DeepCopy()
	claim.Status.Allocation = &resourcev1.AllocationResult{}
	for chip := range chips {
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, resourcev1.DeviceRequestAllocationResult{
			Request: claim.Spec.Devices.Requests[0].Name, Driver: rbln.DRADriver, Pool: a.name, Device: fmt.Sprint("npu-", first+chip),
		})
	}
	for _, pod := range pods {
		consumer := resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, consumer)
	}
	return a.Status().Update(a.t.Context(), claim)
}

func shaped(npus int) resourcev1.DeviceClaim { return shape.Shape{NPUs: npus}.Claim() }

// wait creates a pod with a claim of the same name, for which the scheduler has found no node.
func (a arena) wait(name, class string, devices resourcev1.DeviceClaim, edits ...podEdit) *corev1.Pod {
	a.t.Helper()
	a.create(&resourcev1.ResourceClaim{ObjectMeta: named(name), Spec: resourcev1.ResourceClaimSpec{Devices: devices}})
	pod := a.newPod(name, name, class, edits)
	a.create(pod)
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: "False", Reason: corev1.PodReasonUnschedulable}}
	must(a.t, a.Status().Update(a.t.Context(), pod))
	return pod
}

func (a arena) awaitCondition(pod *corev1.Pod, reason, text string) {
	a.t.Helper()
	a.site.await(a.t, pod, func() bool {
		condition := preempt.ConditionOf(pod)
		return condition.Reason == reason && strings.Contains(condition.Message, text)
	})
}

func (a arena) terminating() (names []string) {
	var pods corev1.PodList
	must(a.t, a.List(a.t.Context(), &pods))
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

// awaitVictims waits until exactly these pods, in order, are terminating.
func (a arena) awaitVictims(want ...string) {
	a.t.Helper()
	eventually(a.t, func() error {
		if got := a.terminating(); !slices.Equal(got, want) {
			return fmt.Errorf("the terminating pods are %v, want %v", got, want)
		}
		return nil
	})
}

// end removes a holder and deallocates its claim, as the kubelet and the controller manager do.
func (a arena) end(name string) {
	a.t.Helper()
	must(a.t, a.Delete(a.t.Context(), &corev1.Pod{ObjectMeta: named(name)}, client.GracePeriodSeconds(0)))
	claim := a.claim(name)
	claim.Status = resourcev1.ResourceClaimStatus{}
	must(a.t, a.Status().Update(a.t.Context(), claim))
}

func (a arena) claim(name string) *resourcev1.ResourceClaim {
	a.t.Helper()
	claim := &resourcev1.ResourceClaim{}
	must(a.t, a.Get(a.t.Context(), client.ObjectKey{Name: name}, claim))
	return claim
}

func (a arena) bind(pod *corev1.Pod) {
	a.t.Helper()
	binding := &corev1.Binding{ObjectMeta: named(pod.Name), Target: corev1.ObjectReference{Kind: "Node", Name: a.name}}
	must(a.t, a.site.SubResource("binding").Create(a.t.Context(), pod, binding))
}

func (a arena) awaitNode(ok func(*corev1.Node) bool) *corev1.Node {
	a.t.Helper()
	node := &corev1.Node{}
	eventually(a.t, func() error {
		node = &corev1.Node{}
		if err := a.site.Get(a.t.Context(), client.ObjectKey{Name: a.name}, node); err != nil || ok(node) {
			return err
		}
		return fmt.Errorf("the node has the taints %v, the labels %v and the annotations %v", node.Spec.Taints, node.Labels, node.Annotations)
	})
	return node
}

// awaitOpen waits until nothing is left of any reservation.
func (a arena) awaitOpen() {
	a.t.Helper()
	a.awaitNode(func(node *corev1.Node) bool {
		return len(node.Spec.Taints) == 0 && node.Annotations[preempt.ReservationAnnotation]+node.Labels[preempt.RetryLabel] == ""
	})
}
