package why

import (
	"fmt"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

const standardNUMA = "resource.kubernetes.io/numaNode"

// twoSockets adds a node with four chips on each of two NUMA nodes.
func (w *world) twoSockets(name string) *server {
	s := w.dra(name, 8)
	for i, device := range s.slice.Spec.Devices {
		numa := resourcev1.DeviceAttribute{IntValue: new(int64(i / 4))}
		device.Attributes[rbln.DranetNUMAAttribute], device.Attributes[standardNUMA] = numa, numa
	}
	return s
}

// nics gives the node an RDMA NIC on each of these NUMA nodes, named eth0 and so on, as dranet v1.4 publishes them.
func (s *server) nics(numaNodes ...int64) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		Driver: "dra.net", NodeName: &s.node.Name, Pool: s.slice.Spec.Pool,
	}}
	for i, numa := range numaNodes {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{
			Name: fmt.Sprint("eth", i),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
				rbln.DranetNUMAAttribute: {IntValue: &numa}, "dra.net/rdma": {BoolValue: new(true)},
			},
		})
	}
	s.world.objects = append(s.world.objects, slice)
	return slice
}

func (s *server) holdNIC(name string) {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "network"}}
	claim.Status.Allocation = &resourcev1.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{
		{Driver: "dra.net", Pool: s.node.Name, Device: name},
	}
	s.world.objects = append(s.world.objects, claim)
}

func (w *world) claimWithNICs(npus, nics int) *resourcev1.DeviceClaim {
	return w.claim(shape.Shape{NPUs: npus, NICs: shape.NICs{Count: nics}}.Claim())
}

func TestExplainNICs(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*world)
		reason  Reason
		says    string
	}{
		"all is free": {func(w *world) { w.twoSockets("a").nics(1, 1); w.claimWithNICs(4, 2) }, Scheduler, "enough free"},
		"the free NICs are on the busy NUMA node": {func(w *world) {
			s := w.twoSockets("a").hold(0)
			s.nics(0, 0, 1, 1)
			s.holdNIC("eth3")
			w.claimWithNICs(4, 2)
		}, TooFewNICs, "Node a has the NPUs on NUMA node 1, but that NUMA node lacks 1 NIC.\n" +
			"  NUMA node 1 has 1 matching NIC free, and the claim needs 2.\n  eth3: held by claim other/network\n\n"},
		"a NIC that can be shared": {func(w *world) {
			s := w.twoSockets("a")
			s.nics(0).Spec.Devices[0].AllowMultipleAllocations = new(true)
			s.holdNIC("eth0")
			w.claimWithNICs(4, 1)
		}, Scheduler, "enough free"},
		"one NIC on each NUMA node": {func(w *world) { w.twoSockets("a").nics(0, 1); w.claimWithNICs(4, 2) },
			TooFewNICs, "NUMA nodes 0, 1, but each of them lacks a NIC.\n" +
				"  NUMA node 0 has 1 matching NIC, free or not, and the claim needs 2."},
		"dranet does not run": {func(w *world) { w.twoSockets("a"); w.claimWithNICs(1, 1) }, TooFewNICs, "their driver runs on the node"},
		"a NIC without RDMA": {func(w *world) {
			w.twoSockets("a").nics(0, 0).Spec.Devices[1].Attributes["dra.net/rdma"] = resourcev1.DeviceAttribute{BoolValue: new(false)}
			w.claimWithNICs(4, 2)
		}, TooFewNICs, "NUMA node 0 has 1 matching NIC,"},
		"an outdated slice": {func(w *world) {
			s := w.twoSockets("a")
			s.nics(0, 0)
			s.nics(0).Spec.Pool.Generation++
			w.claimWithNICs(4, 2)
		}, TooFewNICs, "NUMA node 0 has 1 matching NIC,"},
		"a busy node with NICs is nearer than a free node without": {func(w *world) {
			w.twoSockets("a")
			w.twoSockets("b").hold(0, 4).nics(0, 0)
			w.claimWithNICs(4, 2)
		}, NoWholeBlock, "Other NPU nodes:\n  Node a has the NPUs on NUMA nodes 0, 1"},
		"two claims for a whole server": {func(w *world) { w.twoSockets("a").nics(0, 0, 1); w.claimWithNICs(4, 2); w.claimWithNICs(4, 2) },
			TooFewNICs, "on NUMA node 1, but that NUMA node lacks 1 NIC."},
		"the standard attribute with an old dranet": {func(w *world) {
			w.twoSockets("a").nics(0, 0)
			*w.claimWithNICs(4, 2).Constraints[1].MatchAttribute = standardNUMA
		}, TooFewNICs, "eth0, eth1: it has no attribute " + standardNUMA + ", which dranet v1.4 does not publish"},
		"a list of NUMA nodes": {func(w *world) {
			w.twoSockets("a").nics(0).Spec.Devices[0].Attributes[standardNUMA] = resourcev1.DeviceAttribute{IntValues: []int64{0, 1}}
			*w.claimWithNICs(4, 1).Constraints[1].MatchAttribute = standardNUMA
		}, Scheduler, "have a list of NUMA nodes"},
		"the block spans NUMA nodes": {func(w *world) { w.twoSockets("a").nics(0, 1); w.claimWithNICs(8, 1) },
			NoWholeBlock, "not on one NUMA node"},
		"no NUMA affinity": {func(w *world) { w.dra("a", 4).nics(0); w.claimWithNICs(4, 1) },
			NoWholeBlock, "have no attribute dra.net/numaNode"},
		"the slices may not be read": {func(w *world) { w.twoSockets("a"); w.claimWithNICs(4, 2); w.forbidden = "ResourceSliceList" },
			Scheduler, "ResourceSlices: you may not read them"},
		"the class is missing": {func(w *world) { w.twoSockets("a"); w.claimWithNICs(4, 2).Requests[4].Exactly.DeviceClassName = "roce" },
			ClassMissing, "dranet creates no DeviceClass"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: shape.DefaultNICClass}}
			class.Spec.Selectors = count(1, `device.driver == "dra.net"`).Requests[0].Exactly.Selectors
			w.objects = append(w.objects, class)
			test.arrange(w)
			answer, err := Explain(t.Context(), w, "team", "job")
			if text := answer.Text(true); err != nil || answer.Reason != test.reason || !strings.Contains(text, test.says) {
				t.Errorf("the reason is %s (%v), want %s with %q:\n%s", answer.Reason, err, test.reason, test.says, text)
			}
		})
	}
}
