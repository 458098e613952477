package dra

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/deviceclasses"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/shape"
	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/sim"
)

// server is one node's devices and slice, with the scheduler's allocator.
type server struct {
	testing.TB
	devices []npu.Device
	slice   *resourceapi.ResourceSlice
	class   oneClass
	cache   *cel.Cache
}

type oneClass struct{ resourceapi.DeviceClass }

func (c *oneClass) Get(string) (*resourceapi.DeviceClass, error) { return &c.DeviceClass, nil }

func (c *oneClass) List() ([]*resourceapi.DeviceClass, error) {
	return []*resourceapi.DeviceClass{&c.DeviceClass}, nil
}

func newServer(tb testing.TB, hardware sim.Spec) *server {
	root := host.Root(sim.NewHost(tb, hardware).Root())
	inv := inventory.New(root, smi.Client{Runner: &host.SMI{Root: root}}, func() {})
	s := &server{TB: tb, cache: cel.NewCache(100, cel.Features{})}
	s.must(inv.Scan(tb.Context()))
	manifest, err := deviceclasses.Files.ReadFile("npu.yaml")
	s.must(err)
	s.must(yaml.Unmarshal(manifest, &s.class.DeviceClass))
	s.devices = inv.Snapshot().Devices
	s.slice = &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
		Driver: s.class.Name, NodeName: new("node"), Pool: resourceapi.ResourcePool{Name: "node", ResourceSliceCount: 1}, Devices: sliceDevices(s.devices, false),
	}}
	return s
}

func (s *server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// placer picks size chips of a server that has at least so many free, or none.
type placer func(busy npu.Set, size int) npu.Set

func (s *server) allocate(busy npu.Set, claim resourceapi.DeviceClaim) npu.Set {
	state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID]()}
	for _, address := range busy {
		state.AllocatedDevices.Insert(structured.MakeDeviceID(s.class.Name, "node", address.Name()))
	}
	for _, request := range claim.Requests { // the API server's defaults
		if exact := request.Exactly; exact != nil {
			exact.AllocationMode, exact.Count = resourceapi.DeviceAllocationModeExactCount, max(1, exact.Count)
		}
		for i := range request.FirstAvailable {
			request.FirstAvailable[i].AllocationMode, request.FirstAvailable[i].Count = resourceapi.DeviceAllocationModeExactCount, 1
		}
	}
	allocator, err := structured.NewAllocator(s.Context(), structured.Features{PrioritizedList: true}, state, &s.class, []*resourceapi.ResourceSlice{s.slice}, s.cache)
	s.must(err)
	results, err := allocator.Allocate(s.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}},
		[]*resourceapi.ResourceClaim{{Spec: resourceapi.ResourceClaimSpec{Devices: claim}}})
	s.must(err)
	var chips []npu.Address
	for _, result := range results {
		for _, device := range result.Devices.Results {
			address, err := npu.ParseName(device.Device)
			s.must(err)
			chips = append(chips, address)
		}
	}
	return npu.NewSet(chips...)
}

func (s *server) byShape(busy npu.Set, size int) npu.Set {
	return s.allocate(busy, shape.Shape{NPUs: size}.Claim())
}

func (s *server) byCount(busy npu.Set, size int) npu.Set {
	request := &resourceapi.ExactDeviceRequest{DeviceClassName: s.class.Name, Count: int64(size)}
	return s.allocate(busy, resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{{Name: "npus", Exactly: request}}})
}

func (s *server) byDevicePlugin(busy npu.Set, size int) npu.Set {
	var all []npu.Address
	for _, device := range s.devices {
		all = append(all, device.Address)
	}
	return npu.Prefer(s.devices, npu.NewSet(all...).Without(busy), nil, size)
}

// closest reports whether chips of an RBLN-CA25 server are on the fewest cards and NUMA nodes.
func (s *server) closest(chips npu.Set) bool {
	cards, numa := sets.New[string](), sets.New[int]()
	for _, device := range s.devices {
		if chips.Has(device.Address) {
			cards.Insert(device.Serial)
			numa.Insert(device.NUMA)
		}
	}
	return len(cards) == (len(chips)+3)/4 && len(numa) == (len(chips)+15)/16
}

const (
	traceNodes = 10
	traceLoad  = 0.8
	// meanMinutes is a job's mean duration.
	meanMinutes = 60.0
)

// jobSizes has each size as often as it occurs in twenty jobs.
var jobSizes = []int{1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 8, 8, 8, 16, 16, 32}

type job struct {
	size              int
	arrival, duration float64

	node  int
	chips npu.Set
	end   float64
}

func jobTrace(length int) []job {
	random, total := rand.New(rand.NewPCG(1, 1)), 0
	for _, size := range jobSizes {
		total += size
	}
	gap := meanMinutes * float64(total) / float64(len(jobSizes)) / (traceLoad * traceNodes * 32)
	jobs, now := make([]job, length), 0.0
	for i := range jobs {
		now += random.ExpFloat64() * gap
		jobs[i] = job{size: jobSizes[random.IntN(len(jobSizes))], arrival: now, duration: random.ExpFloat64() * meanMinutes}
	}
	return jobs
}

// outcome counts the jobs of several chips and those placed closest, and lists every job's wait.
type outcome struct {
	several, closest int
	waits            []float64
}

func (o outcome) String() string {
	sum := 0.0
	for _, wait := range o.waits {
		sum += wait
	}
	return fmt.Sprintf("%.1f%% closest, waits of %.1f min (mean) and %.1f min (95th percentile)",
		100*float64(o.closest)/float64(o.several), sum/float64(len(o.waits)), slices.Sorted(slices.Values(o.waits))[len(o.waits)*95/100])
}

// replay schedules as kube-scheduler does by default: each waiting job is tried, oldest first, when
// chips come free, and NPUs play no part in the choice among the nodes that fit.
func (s *server) replay(arrivals []job, place placer) (o outcome) {
	random := rand.New(rand.NewPCG(2, 2))
	var busy [traceNodes]npu.Set
	var waiting, running []job
	start := func(j job, now float64, nodes []int) bool {
		for _, j.node = range nodes {
			if len(s.devices)-len(busy[j.node]) < j.size {
				continue
			}
			if j.chips = place(busy[j.node], j.size); len(j.chips) == 0 {
				continue
			}
			if len(j.chips) != j.size || j.chips.Overlaps(busy[j.node]) {
				s.Fatalf("a job of %d got %s, with %s in use", j.size, j.chips, busy[j.node])
			}
			j.end, busy[j.node] = now+j.duration, busy[j.node].Union(j.chips)
			running, o.waits = append(running, j), append(o.waits, now-j.arrival)
			if j.size > 1 {
				if o.several++; s.closest(j.chips) {
					o.closest++
				}
			}
			return true
		}
		return false
	}
	for len(arrivals)+len(running) > 0 {
		slices.SortFunc(running, func(a, b job) int { return cmp.Compare(a.end, b.end) })
		if len(running) == 0 || len(arrivals) > 0 && arrivals[0].arrival < running[0].end {
			if j := arrivals[0]; !start(j, j.arrival, random.Perm(traceNodes)) {
				waiting = append(waiting, j)
			}
			arrivals = arrivals[1:]
			continue
		}
		done := running[0]
		running, busy[done.node] = running[1:], busy[done.node].Without(done.chips)
		waiting = slices.DeleteFunc(waiting, func(j job) bool { return start(j, done.end, []int{done.node}) })
	}
	if len(waiting) > 0 {
		s.Fatalf("%d jobs never ran", len(waiting))
	}
	return o
}

func TestShapesAreClosestWherePlainCountsAreNot(t *testing.T) {
	s, jobs := newServer(t, sim.CA25x8()), jobTrace(100)
	if o := s.replay(jobs, s.byShape); o.closest != o.several {
		t.Errorf("shapes: %s", o)
	}
	if o := s.replay(jobs, s.byCount); o.closest == o.several {
		t.Errorf("plain counts: %s, so the trace proves nothing", o)
	}
}

func TestShapesOnAServerWithAnEmptySlot(t *testing.T) {
	hardware := sim.CA25x8()
	hardware.Chips = hardware.Chips[4:]
	s := newServer(t, hardware)
	for size, want := range map[int]int{1: 28, 2: 14, 4: 7, 8: 3, 16: 1, 32: 0} {
		var busy npu.Set
		for chips := s.byShape(busy, size); len(chips) > 0; chips = s.byShape(busy, size) {
			if busy = busy.Union(chips); !s.closest(chips) {
				t.Errorf("a shape of %d got %s", size, chips)
			}
		}
		if len(busy) != want*size {
			t.Errorf("shapes of %d took %d chips, want %d", size, len(busy), want*size)
		}
	}
	for narrowed, want := range map[shape.Shape]int{
		{NPUs: 4, Product: "RBLN-CA25"}: 4, {NPUs: 4, Product: "RBLN-CA22"}: 0, {NPUs: 1, Family: "atom"}: 1, {NPUs: 1, Family: "rebel100"}: 0,
	} {
		if got := s.allocate(nil, narrowed.Claim()); len(got) != want {
			t.Errorf("%+v got %d chips, want %d", narrowed, len(got), want)
		}
	}
}

func BenchmarkTrace(b *testing.B) {
	s, jobs := newServer(b, sim.CA25x8()), jobTrace(5000)
	for b.Loop() {
		shapes := s.replay(jobs, s.byShape)
		figure.Figure{
			Work:     fmt.Sprintf("%d mixed jobs on %d nodes of 32 chips, at %.0f%% load", len(jobs), traceNodes, 100*traceLoad),
			Measured: "shapes: " + shapes.String(),
			Baseline: fmt.Sprintf("plain counts: %s; device plugin: %s", s.replay(jobs, s.byCount), s.replay(jobs, s.byDevicePlugin)),
			Target:   "every shape on the fewest cards and NUMA nodes", Met: shapes.closest == shapes.several,
		}.Print()
		converted := s.replay(jobs, s.byLimits)
		figure.Figure{
			Work: "The same jobs, asking with limits", Measured: converted.String(), Baseline: "shapes: " + shapes.String(),
			Target: "every job on the fewest cards and NUMA nodes", Met: converted.closest == converted.several,
		}.Print()
	}
}
