package preemption

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/bench/figure"
)

// world builds a fleet of nodes with 32 chips.
type world struct {
	fleet
	rblnNodes []v1alpha1.RBLNNode
	pods      map[types.UID]*corev1.Pod
}

func newWorld() *world {
	class := resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: rbln.DRADriver}}
	class.Spec.ExtendedResourceName = new(rbln.Resource)
	class.Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{
		Expression: `device.driver == "npu.rebellions.ai" && device.attributes["npu.rebellions.ai"].type == "npu"`,
	}}}
	return &world{fleet: fleet{driver: rbln.DRADriver, classes: deviceClasses{class}}, pods: map[types.UID]*corev1.Pod{}}
}

// addNode fills a node from its first chip with pods of these sizes, whose priorities come from a function.
func (w *world) addNode(name, product string, priority func() int32, sizes ...int) {
	meta := metav1.ObjectMeta{Name: name}
	rblnNode := v1alpha1.RBLNNode{ObjectMeta: meta, Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}}
	status := &rblnNode.Status
	for position := range int32(32) {
		name := fmt.Sprintf("npu-0000-%02x-00-0", position)
		status.Devices = append(status.Devices, v1alpha1.Device{Name: name, Product: product, Position: position, Healthy: true})
	}
	for _, size := range npu.BlockSizes {
		blocks := v1alpha1.Blocks{NPUs: int32(size)}
		for start := 0; start < 32; start += size {
			blocks.Starts = append(blocks.Starts, int32(start))
		}
		status.Blocks = append(status.Blocks, blocks)
	}
	free := status.Devices
	for _, size := range sizes {
		uid := types.UID(fmt.Sprint("pod-", len(w.pods)))
		w.pods[uid] = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: corev1.PodSpec{NodeName: name, Priority: new(priority())}}
		allocation := &resourcev1.AllocationResult{}
		for _, device := range free[:size] {
			allocation.Devices.Results = append(allocation.Devices.Results,
				resourcev1.DeviceRequestAllocationResult{Driver: w.driver, Pool: name, Device: device.Name})
		}
		free = free[size:]
		w.claims = append(w.claims, resourcev1.ResourceClaim{Status: resourcev1.ResourceClaimStatus{
			Allocation: allocation, ReservedFor: []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", UID: uid}},
		}})
	}
	w.allNodes, w.rblnNodes = append(w.allNodes, corev1.Node{ObjectMeta: meta}), append(w.rblnNodes, rblnNode)
}

func (w *world) join() {
	w.nodes = nil
	w.index(w.rblnNodes, func(uid types.UID) *corev1.Pod { return w.pods[uid] })
}

var urgentPod = &corev1.Pod{Spec: corev1.PodSpec{Priority: new(int32(100))}}

// ranking describes the options for the urgent pod's first demand, as node:victims.
func (w *world) ranking(tb testing.TB, claims podClaims) (ranked []string) {
	tb.Helper()
	demands, err := claims.demands(&w.fleet)
	if err != nil || len(demands) == 0 {
		tb.Fatalf("there are %d demands: %v", len(demands), err)
	}
	nodes, described, err := w.candidates(tb.Context(), urgentPod, demands[0])
	if err != nil {
		tb.Fatal(err)
	}
	options := preempt.Rank(described, *urgentPod.Spec.Priority)
	for _, option := range options[:min(len(options), 5)] {
		ranked = append(ranked, fmt.Sprintf("%s:%d", nodes[option.Node].Name, option.Cost.Pods))
	}
	return ranked
}

func claimsFor(devices resourcev1.DeviceClaim) podClaims {
	return podClaims{open: []*resourcev1.ResourceClaim{{Spec: resourcev1.ResourceClaimSpec{Devices: devices}}}}
}

func converted(resource corev1.ResourceName, npus int) podClaims {
	return claimsFor(limits.Template{Resource: resource, NPUs: npus, Placement: limits.Aligned}.Claim(rbln.DRADriver))
}

func plainCount(npus int64, selectors ...string) podClaims {
	request := &resourcev1.ExactDeviceRequest{DeviceClassName: rbln.DRADriver, Count: npus}
	for _, expression := range selectors {
		request.Selectors = append(request.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return claimsFor(resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: "npus", Exactly: request}}})
}

func TestEveryWayToAskIsRanked(t *testing.T) {
	w, batch := newWorld(), func() int32 { return 0 }
	// On the ATOM node the pods lie across the blocks of four, and the last three chips are free.
	w.addNode("atom", "RBLN-CA25", batch, 2, 4, 4, 4, 4, 4, 4, 3)
	w.addNode("rebel", "RBLN-CR13", batch, slices.Repeat([]int{1}, 32)...)
	w.addNode("vip", "RBLN-CA25", func() int32 { return 100 }, 32)
	w.join()
	var native podClaims
	native.addLimits(podOf(t, `spec: {containers: [{resources: {requests: {rebellions.ai/npu: 7}}}]}`), w.classes)
	for name, test := range map[string]struct {
		claims podClaims
		want   []string
	}{
		"a shape":                {converted(rbln.Resource, 8), []string{"atom:2", "rebel:8"}},
		"two blocks":             {converted(rbln.Resource, 6), []string{"atom:1", "rebel:6"}},
		"a family":               {converted(rbln.RebelResource, 4), []string{"rebel:4"}},
		"a count":                {plainCount(7), []string{"atom:1", "rebel:7"}},
		"limits that stay":       {native, []string{"atom:1", "rebel:7"}},
		"an unreported selector": {plainCount(4, `device.attributes["npu.rebellions.ai"].uuid == "x"`), []string{"atom:1", "rebel:4"}},
		"more than a node has":   {plainCount(33), nil},
	} {
		if got := w.ranking(t, test.claims); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestATerminatingPodIsWaitedForUnlessItIsStuck(t *testing.T) {
	for left, want := range map[time.Duration][]string{time.Minute: {"a:0"}, -time.Hour: nil, 24 * time.Hour: nil} {
		w := newWorld()
		w.addNode("a", "RBLN-CA25", func() int32 { return 0 }, 32)
		w.pods["pod-0"].DeletionTimestamp = new(metav1.NewTime(time.Now().Add(left)))
		w.join()
		if got := w.ranking(t, plainCount(1)); !slices.Equal(got, want) {
			t.Errorf("with %s of its grace period left, the options are %v, want %v", left, got, want)
		}
	}
}

func BenchmarkDecision(b *testing.B) {
	const nodes, target = 5000, 100 * time.Millisecond
	w, random := newWorld(), rand.New(rand.NewPCG(1, 1))
	for i := range nodes {
		var sizes []int
		for used := 0; used < 32; used += sizes[len(sizes)-1] {
			size := 1 << random.IntN(5)
			for used%size != 0 {
				size /= 2
			}
			sizes = append(sizes, size)
		}
		w.addNode(fmt.Sprint("node-", i), "RBLN-CA25", func() int32 { return 50 * random.Int32N(3) }, sizes...)
	}
	median := func(work func()) time.Duration {
		var times []time.Duration
		for range 9 {
			began := time.Now()
			work()
			times = append(times, time.Since(began))
		}
		return slices.Sorted(slices.Values(times))[len(times)/2].Round(100 * time.Microsecond)
	}
	for b.Loop() {
		joining := median(w.join)
		for name, claims := range map[string]podClaims{
			"a limit of 2": converted(rbln.Resource, 2), "a limit of 7": converted(rbln.Resource, 7), "a shape of 8": converted(rbln.Resource, 8),
			"a shape of 32": converted(rbln.Resource, 32), "a count of 8": plainCount(8),
		} {
			took := median(func() { w.ranking(b, claims) })
			figure.Figure{
				Work:     fmt.Sprintf("Ranking %d full nodes with %d holders for %s", nodes, len(w.pods), name),
				Measured: took.String(), Baseline: fmt.Sprintf("%s to join the caches, once for all waiting pods", joining),
				Target: "under " + target.String(), Met: took < target,
			}.Print()
		}
	}
}
