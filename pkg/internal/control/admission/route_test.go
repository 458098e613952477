package admission

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/rbln"
)

// nodeOf takes eight chips, of which "." is free and "#" is held.
func nodeOf(api v1alpha1.API, chips string) fleetNode {
	rblnNode := &v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{API: api}}
	rblnNode.Status = v1alpha1.RBLNNodeStatus{API: api, Blocks: []v1alpha1.Blocks{{NPUs: 2, Starts: []int32{0, 2, 4, 6}}, {NPUs: 4, Starts: []int32{0, 4}}}}
	for i, state := range chips {
		rblnNode.Status.Devices = append(rblnNode.Status.Devices,
			v1alpha1.Device{Name: fmt.Sprint(i), Position: int32(i), Product: "RBLN-CA25", Healthy: true, Free: state == '.'})
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(api), Labels: map[string]string{"pool": string(api)}}}
	return fleetNode{node, rblnNode, map[string]bool{}, map[corev1.ResourceName]int64{}}
}

func TestChoiceOfAPI(t *testing.T) {
	const free, full, broken = "........", "########", "#...#..."
	type scene struct {
		fleet       *fleet
		dra, plugin fleetNode
		request     *podRequest
	}
	taint := func(key string) func(scene) {
		return func(s scene) { s.dra.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}} }
	}
	askFor := func(resource corev1.ResourceName) func(scene) {
		return func(s scene) { s.request.totals = map[corev1.ResourceName]int64{resource: 4} }
	}
	for name, test := range map[string]struct {
		dra, plugin string
		edit        func(scene)
		// want ends in "!" for a compelling choice.
		want string
	}{
		"room on both":                {free, free, nil, "dra"},
		"room on DRA":                 {free, full, nil, "dra!"},
		"no whole block":              {broken, broken, nil, "device-plugin!"},
		"any chips will do":           {broken, full, func(s scene) { s.request.placement = limits.Anywhere }, "dra!"},
		"allocated and not prepared":  {"####....", free, func(s scene) { s.dra.allocated["5"] = true }, "device-plugin!"},
		"bound and not started":       {full, free, func(s scene) { s.plugin.booked[rbln.Resource] = 5 }, "dra"},
		"others are on their way":     {free, free, func(s scene) { s.fleet.waiting[v1alpha1.APIDRA] = 5 }, "device-plugin!"},
		"selected by a label":         {free, full, func(s scene) { s.request.pod.Spec.NodeSelector = s.plugin.Labels }, "device-plugin!"},
		"named":                       {full, free, func(s scene) { s.request.pod.Spec.NodeName = "dra" }, "dra!"},
		"another team's node":         {free, full, taint("example.com/team"), "device-plugin!"},
		"cordoned, and a full plugin": {free, full, taint(corev1.TaintNodeUnschedulable), "dra"},
		"cordoned":                    {free, free, taint(corev1.TaintNodeUnschedulable), "device-plugin!"},
		"still changing over":         {free, free, func(s scene) { s.dra.rblnNode.Status.API = v1alpha1.APINone }, "device-plugin!"},
		"a name that only DRA has":    {full, free, askFor(rbln.AtomResource), "dra!"},
		"a family that nobody has":    {free, free, askFor(rbln.RebelResource), "device-plugin"},
		"full, and the shorter queue": {full, full, func(s scene) { s.fleet.waiting[v1alpha1.APIDRA] = 4 }, "device-plugin"},
		"full, and others are stuck":  {full, full, func(s scene) { s.fleet.unschedulable = npusByAPI{v1alpha1.APIDRA: 4} }, "device-plugin"},
		"another scheduler":           {free, free, func(s scene) { s.request.pod.Spec.SchedulerName = "batch" }, "device-plugin"},
		"never a block that large":    {free, full, func(s scene) { s.request.totals[rbln.Resource] = 8 }, "device-plugin!"},
		"a four but no pair":          {"....#..#", free, func(s scene) { s.request.totals[rbln.Resource] = 6 }, "device-plugin!"},
		"full, and limits run on all": {full, full, func(s scene) { s.request.native = true }, "device-plugin"},
		"full, and urgent":            {full, full, func(s scene) { s.request.pod.Spec.Priority = new(int32(1)) }, "device-plugin"},
		"urgent, and the plugin's pods are too": {full, full, func(s scene) {
			s.request.pod.Spec.Priority, s.fleet.preempts = new(int32(1)), true
			holder := corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{rbln.Resource: resource.MustParse("5")}}}
			pod := &corev1.Pod{Spec: corev1.PodSpec{Priority: new(int32(1)), Containers: []corev1.Container{holder}}}
			s.fleet.bound = map[string][]*corev1.Pod{s.plugin.Name: {pod}}
		}, "dra"},
		"claims of its own": {full, free, func(s scene) { s.request.pod.Spec.ResourceClaims = make([]corev1.PodResourceClaim, 1) }, "dra"},
	} {
		s := scene{dra: nodeOf(v1alpha1.APIDRA, test.dra), plugin: nodeOf(v1alpha1.APIDevicePlugin, test.plugin)}
		s.fleet = &fleet{nodes: []fleetNode{s.dra, s.plugin}, waiting: map[v1alpha1.API]int64{}, genericName: true, defaultAPI: v1alpha1.APIDevicePlugin}
		s.request = &podRequest{pod: &corev1.Pod{}, totals: map[corev1.ResourceName]int64{rbln.Resource: 4}, placement: limits.Aligned}
		if test.edit != nil {
			test.edit(s)
		}
		api, compelling := strings.CutSuffix(test.want, "!")
		if got, want := s.fleet.choose(*s.request), (choice{v1alpha1.API(api), compelling}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}
