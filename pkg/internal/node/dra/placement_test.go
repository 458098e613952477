package dra

import (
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
