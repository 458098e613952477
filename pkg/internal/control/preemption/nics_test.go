package preemption

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

func newWorldWithDranet() *world {
	w := newWorld()
	class := resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: shape.DefaultNICClass}}
	class.Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "dra.net"`}}}
	w.classes = append(w.classes, class)
	return w
}

func (w *world) demandOfShape(t *testing.T, claimUID types.UID, npus, nics int) *demand {
	t.Helper()
	claims := claimsFor(shape.Shape{NPUs: npus, NICs: shape.NICs{Count: nics}}.Claim())
	claims.open[0].UID = claimUID
	for _, request := range claims.open[0].Spec.Devices.Requests { // the API server's defaults
		request.Exactly.AllocationMode, request.Exactly.Count = resourcev1.DeviceAllocationModeExactCount, max(1, request.Exactly.Count)
	}
	demands, err := claims.demands(&w.fleet)
	if err != nil || len(demands) != 1 {
		t.Fatalf("there are %d demands: %v", len(demands), err)
	}
	return demands[0]
}

// examinerWithNICs serves the world's only node, with 16 chips on each NUMA node, and with eth0 and eth1 on NUMA node 1.
func (w *world) examinerWithNICs() *examiner {
	node := &w.allNodes[0]
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("100")}
	sliceOf := func(driver string) *resourcev1.ResourceSlice {
		return &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: resourcev1.ResourceSliceSpec{
			Driver: driver, NodeName: &node.Name, Pool: resourcev1.ResourcePool{Name: node.Name, ResourceSliceCount: 1},
		}}
	}
	chips, nics := sliceOf(w.driver), sliceOf("dra.net")
	for _, device := range w.rblnNodes[0].Status.Devices {
		attributes := kube.ReportedAttributes(&w.rblnNodes[0], device)
		attributes[rbln.DranetNUMAAttribute] = resourcev1.DeviceAttribute{IntValue: new(int64(device.Position / 16))}
		chips.Spec.Devices = append(chips.Spec.Devices, resourcev1.Device{Name: device.Name, Attributes: attributes})
	}
	for i := range 2 {
		attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			rbln.DranetNUMAAttribute: {IntValue: new(int64(1))}, "dra.net/rdma": {BoolValue: new(true)},
		}
		nics.Spec.Devices = append(nics.Spec.Devices, resourcev1.Device{Name: fmt.Sprint("eth", i), Attributes: attributes})
	}
	objects := []client.Object{node, chips, nics}
	for uid, pod := range w.pods {
		pod.Name = string(uid)
		objects = append(objects, pod)
	}
	allowEviction := func(context.Context, client.Client, string, client.Object, client.Object, ...client.SubResourceCreateOption) error {
		return nil
	}
	live := fake.NewClientBuilder().WithObjects(objects...).WithInterceptorFuncs(interceptor.Funcs{SubResourceCreate: allowEviction}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(client.Object) []string { return []string{node.Name} }).
		WithIndex(chips, resourcev1.ResourceSliceSelectorNodeName, func(client.Object) []string { return []string{node.Name} }).
		Build()
	w.join()
	return &examiner{
		cluster: cluster{live: live}, fleet: &w.fleet, pod: urgentPod, budgets: budgets{},
		nominated: &corev1.PodList{}, taintRules: &[]resourcev1.DeviceTaintRule{},
	}
}

func TestVictimsAreOnTheNUMANodeOfTheNICs(t *testing.T) {
	for name, test := range map[string]struct {
		npus, nics int
		// nicHolder is the index of the pod that has eth0, or 0 if that NIC is free.
		nicHolder int
		want      string
	}{
		"the NICs are free":      {npus: 4, nics: 2, want: "pod-4"},
		"a victim has a NIC":     {npus: 4, nics: 2, nicHolder: 6, want: "pod-6"},
		"many chips have no NIC": {npus: 1, nics: 1, want: "pod-4"},
		"too few NICs":           {npus: 4, nics: 3, want: "for want of another device"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorldWithDranet()
			w.addNode("a", "RBLN-CA25", func() int32 { return 0 }, slices.Repeat([]int{4}, 8)...)
			if test.nicHolder > 0 {
				held := &w.claims[test.nicHolder].Status.Allocation.Devices
				held.Results = append(held.Results, resourcev1.DeviceRequestAllocationResult{Driver: "dra.net", Pool: "a", Device: "eth0"})
			}
			e, wanted := w.examinerWithNICs(), w.demandOfShape(t, "claim", test.npus, test.nics)
			if got := w.ranking(t, wanted.podClaims); !slices.Equal(got, []string{"a:1"}) {
				t.Errorf("the ranking is %v, want one victim on node a", got)
			}
			chosen, err := e.examine(t.Context(), wanted, "a")
			if err != nil {
				if !strings.Contains(err.Error(), test.want) {
					t.Errorf("the obstacle is %q, want %q", err, test.want)
				}
				return
			}
			if len(chosen.chips) != test.npus || len(chosen.victims) != 1 || chosen.victims[0].Name != test.want {
				t.Errorf("the plan has the chips %v and the victims %v, want only %s", chosen.chips, uidsOf(chosen.victims), test.want)
			}
		})
	}
}

func TestPodsWithNICsAreNeverAlike(t *testing.T) {
	w := newWorldWithDranet()
	if w.demandOfShape(t, "first", 4, 0).key != w.demandOfShape(t, "second", 4, 0).key {
		t.Error("two pods without NICs cannot share a reservation")
	}
	if w.demandOfShape(t, "first", 4, 2).key == w.demandOfShape(t, "second", 4, 2).key {
		t.Error("two pods with NICs can share a reservation, and would both count on the same free NICs")
	}
}
