package why

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// world is a cluster with the pod team/job. It is its own client, since controller-runtime's fake
// does not page, and would spend the benchmark on JSON.
type world struct {
	pod     *corev1.Pod
	class   *resourcev1.DeviceClass
	objects []client.Object
	// forbidden names the lists that may not be read.
	forbidden string
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "team", Name: name} }

func newWorld() *world {
	w := &world{pod: &corev1.Pod{ObjectMeta: named("job")}, class: &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: rbln.DRADriver}}}
	w.class.Spec.Selectors = count(1, `device.driver == "npu.rebellions.ai" && `+attribute+`type == "npu"`).Requests[0].Exactly.Selectors
	w.pod.UID, w.pod.Status.Conditions = "uid", []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "no room"}}
	w.objects = []client.Object{w.pod, w.class}
	return w
}

func (w *world) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	for _, object := range w.objects {
		if reflect.TypeOf(object) == reflect.TypeOf(into) && client.ObjectKeyFromObject(object) == key {
			reflect.ValueOf(into).Elem().Set(reflect.ValueOf(object).Elem())
			return nil
		}
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func (w *world) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	kind, o := reflect.TypeOf(into).Elem().Name(), (&client.ListOptions{}).ApplyOptions(options)
	if slices.Contains(strings.Fields(w.forbidden), kind) {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	} else if kind == "UnstructuredList" {
		return &meta.NoKindMatchError{}
	}
	var items []runtime.Object
	for _, object := range w.objects {
		if reflect.TypeOf(object).Elem().Name()+"List" == kind && (o.FieldSelector == nil || o.FieldSelector.Matches(fieldsOf(object))) {
			items = append(items, object)
		}
	}
	first, _ := strconv.Atoi(o.Continue)
	if items = items[first:]; o.Limit > 0 && len(items) > int(o.Limit) {
		items = items[:o.Limit]
		into.SetContinue(strconv.Itoa(first + len(items)))
	}
	return meta.SetList(into, items)
}

func fieldsOf(object client.Object) fields.Set {
	switch o := object.(type) {
	case *corev1.Pod:
		return fields.Set{"spec.nodeName": o.Spec.NodeName}
	case *corev1.Event:
		return fields.Set{"reason": o.Reason, "involvedObject.uid": string(o.InvolvedObject.UID)}
	case *resourcev1.ResourceSlice:
		return fields.Set{"spec.driver": o.Spec.Driver}
	}
	return nil
}

func count(n int64, expressions ...string) resourcev1.DeviceClaim {
	exactly := &resourcev1.ExactDeviceRequest{DeviceClassName: rbln.DRADriver, Count: n}
	for _, expression := range expressions {
		exactly.Selectors = append(exactly.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: "npus", Exactly: exactly}}}
}

func (w *world) claim(devices resourcev1.DeviceClaim) *resourcev1.DeviceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: named(fmt.Sprint("claim-", len(w.objects))), Spec: resourcev1.ResourceClaimSpec{Devices: devices}}
	w.objects = append(w.objects, claim)
	w.pod.Spec.ResourceClaims = append(w.pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
	return &claim.Spec.Devices
}

func (w *world) boundClaim() {
	w.claim(count(1))
	w.pod.Spec.NodeName, w.objects[len(w.objects)-1].(*resourcev1.ResourceClaim).Status.Allocation = "a", allocation("a", 0)
}

func (w *world) limit(name corev1.ResourceName, n int) {
	w.pod.Spec.Containers = append(w.pod.Spec.Containers, corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: amount(n)}}})
}

// convertedLimit gives the pod what admission and the controller manager make of a limit.
func (w *world) convertedLimit(n int) {
	w.limit(rbln.Resource, n)
	w.pod.Spec.Containers[0].Name = "main"
	if err := limits.Convert(w.pod, limits.Aligned, nil); err != nil {
		panic(err)
	}
	declared := w.pod.Spec.ResourceClaims[0]
	template, _ := limits.TemplateOf(declared)
	w.objects = append(w.objects, &resourcev1.ResourceClaim{ObjectMeta: named("made"), Spec: resourcev1.ResourceClaimSpec{Devices: template.Claim(rbln.DRADriver)}})
	w.pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: declared.Name, ResourceClaimName: new("made")}}
}

func (w *world) event(reason, message string) *corev1.Event {
	event := &corev1.Event{Reason: reason, Message: message, InvolvedObject: corev1.ObjectReference{UID: w.pod.UID}}
	w.objects = append(w.objects, event)
	return event
}

func allocation(node string, positions ...int) *resourcev1.AllocationResult {
	result := &resourcev1.AllocationResult{NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
	for _, position := range positions {
		result.Devices.Results = append(result.Devices.Results, resourcev1.DeviceRequestAllocationResult{Driver: rbln.DRADriver, Pool: node, Device: fmt.Sprint("npu-", position)})
	}
	return result
}

// server has RBLN-CA25 cards, with chips named npu-0 and so on.
type server struct {
	world    *world
	node     *corev1.Node
	rblnNode *v1alpha1.RBLNNode
	slice    *resourcev1.ResourceSlice
}

func (w *world) server(name string, chips int32, api v1alpha1.API) *server {
	object := metav1.ObjectMeta{Name: name, Labels: map[string]string{config.PresentLabel: "true"}}
	s := &server{world: w, node: &corev1.Node{ObjectMeta: object}, rblnNode: &v1alpha1.RBLNNode{ObjectMeta: object}}
	status := &s.rblnNode.Status
	s.rblnNode.Spec.API, status.NPUs, status.Free = api, chips, chips
	for i := range chips {
		status.Devices = append(status.Devices, v1alpha1.Device{Name: fmt.Sprint("npu-", i), Product: "RBLN-CA25", Position: i, Card: fmt.Sprint("card-", i/4)})
	}
	for _, size := range npu.BlockSizes {
		blocks := v1alpha1.Blocks{NPUs: int32(size)}
		for i := range chips / blocks.NPUs {
			blocks.Starts = append(blocks.Starts, i*blocks.NPUs)
		}
		status.Blocks = append(status.Blocks, blocks)
	}
	w.objects = append(w.objects, s.node, s.rblnNode)
	return s
}

func (w *world) plugin(name string, chips int32) *server {
	s := w.server(name, chips, v1alpha1.APIDevicePlugin)
	s.node.Status.Capacity = corev1.ResourceList{rbln.Resource: amount(int(chips))}
	s.node.Status.Allocatable = s.node.Status.Capacity
	return s
}

const wholeForVM = "rebellions.ai/RBLN-CA25_PF"

func (w *world) sandbox(name string, chips int32) {
	s := w.plugin(name, chips)
	s.rblnNode.Spec.Workload, s.node.Status.Capacity = v1alpha1.WorkloadVMPassthrough, corev1.ResourceList{wholeForVM: amount(int(chips))}
	s.node.Status.Allocatable = s.node.Status.Capacity
}

func (w *world) dra(name string, chips int32) *server {
	s := w.server(name, chips, v1alpha1.APIDRA)
	s.slice = &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{Driver: rbln.DRADriver, Pool: resourcev1.ResourcePool{Name: name}}}
	for _, device := range s.rblnNode.Status.Devices {
		s.slice.Spec.Devices = append(s.slice.Spec.Devices, resourcev1.Device{Name: device.Name, Attributes: kube.ReportedAttributes(s.rblnNode, device)})
	}
	w.objects = append(w.objects, s.slice)
	return s
}

func (s *server) hold(positions ...int) *server {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "holder"}}
	claim.Status.Allocation = allocation(s.node.Name, positions...)
	holder := v1alpha1.Holder{Kind: v1alpha1.HolderClaim, Namespace: claim.Namespace, Name: claim.Name}
	for _, result := range claim.Status.Allocation.Devices.Results {
		holder.Devices = append(holder.Devices, result.Device)
	}
	s.world.objects, s.rblnNode.Status.Holders = append(s.world.objects, claim), append(s.rblnNode.Status.Holders, holder)
	return s
}

func (s *server) fault(position int) *server {
	s.rblnNode.Status.Devices[position].Reason = "it is being reset"
	s.slice.Spec.Devices = slices.Delete(s.slice.Spec.Devices, position, position+1)
	return s
}

func (s *server) withdraw() {
	s.rblnNode.Spec.Withdrawal, s.slice.Spec.Devices = "the kernel driver is being replaced", nil
}
