package dra

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/structured"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/shape"
	"rbln-npu-operator/tests/sim"
)

// dranetRelease says how a release of dranet publishes a NIC's NUMA node, besides dra.net/numaNode.
type dranetRelease struct {
	name string
	// standard gives the value of the standard attribute. It is nil for a release that lacks the attribute.
	standard func(numa int) resourceapi.DeviceAttribute
	features structured.Features
}

var dranetReleases = []dranetRelease{
	{name: "v1.4"},
	{name: "v1.6", standard: number},
	{
		name: "v1.6 with lists", features: structured.Features{ListTypeAttributes: true},
		standard: func(numa int) resourceapi.DeviceAttribute {
			return resourceapi.DeviceAttribute{IntValues: []int64{int64(numa)}}
		},
	},
}

type nic struct {
	name string
	numa int
	rdma bool
}

func (r dranetRelease) describe(n nic) resourceapi.Device {
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"dra.net/rdma": {BoolValue: &n.rdma}}
	if n.numa != npu.NoNUMA {
		attributes["dra.net/numaNode"] = number(n.numa)
		if r.standard != nil {
			attributes[deviceattribute.StandardDeviceAttributeNUMANode] = r.standard(n.numa)
		}
	}
	return resourceapi.Device{Name: n.name, Attributes: attributes}
}

type classList []*resourceapi.DeviceClass

func (all classList) List() ([]*resourceapi.DeviceClass, error) { return all, nil }

func (all classList) Get(name string) (*resourceapi.DeviceClass, error) {
	for _, class := range all {
		if class.Name == name {
			return class, nil
		}
	}
	return nil, fmt.Errorf("there is no class %s", name)
}

// allocateWithNICs gives one pod a claim for each shape, unless they do not all fit. It describes each claim by the
// positions of its chips and the names of its NICs, and adds the devices to those that are taken.
func (s *server) allocateWithNICs(release dranetRelease, nics []nic, taken sets.Set[structured.DeviceID], shapes []shape.Shape) string {
	manifest, err := os.ReadFile("../../../../demo/nic/dranet-class.yaml")
	s.must(err)
	var class resourceapi.DeviceClass
	s.must(yaml.UnmarshalStrict(manifest, &class))
	slice := &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
		Driver: "dra.net", NodeName: new("node"), Pool: s.slice.Spec.Pool,
	}}
	for _, n := range nics {
		slice.Spec.Devices = append(slice.Spec.Devices, release.describe(n))
	}
	var claims []*resourceapi.ResourceClaim
	for _, wanted := range shapes {
		claim := wanted.Claim()
		for _, request := range claim.Requests { // the API server's defaults
			request.Exactly.AllocationMode, request.Exactly.Count = resourceapi.DeviceAllocationModeExactCount, max(1, request.Exactly.Count)
		}
		claims = append(claims, &resourceapi.ResourceClaim{Spec: resourceapi.ResourceClaimSpec{Devices: claim}})
	}
	allocator, err := structured.NewAllocator(s.Context(), release.features, structured.AllocatedState{AllocatedDevices: taken},
		classList{&s.class.DeviceClass, &class}, []*resourceapi.ResourceSlice{s.slice, slice}, s.cache)
	s.must(err)
	results, err := allocator.Allocate(s.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, claims)
	s.must(err)
	var described []string
	for _, result := range results {
		var positions []int
		var names []string
		for _, device := range result.Devices.Results {
			taken.Insert(structured.MakeDeviceID(device.Driver, device.Pool, device.Device))
			if i := slices.IndexFunc(s.devices, func(d npu.Device) bool { return d.Address.Name() == device.Device }); i >= 0 {
				positions = append(positions, s.devices[i].Position)
			} else {
				names = append(names, device.Device)
			}
		}
		described = append(described, fmt.Sprintf("%d-%d %s", slices.Min(positions), slices.Max(positions), strings.Join(names, " ")))
	}
	return strings.Join(described, ", ")
}

func TestShapesWithNICs(t *testing.T) {
	withNICs := func(npus, nics int) shape.Shape { return shape.Shape{NPUs: npus, NICs: shape.NICs{Count: nics}} }
	// The NICs of the two NUMA nodes alternate, so the first that are free are never the right ones.
	twoEach := []nic{{"plain", 0, false}, {"b0", 1, true}, {"a0", 0, true}, {"b1", 1, true}, {"a1", 0, true}}
	noAffinity := sim.CR13x4()
	for i := range noAffinity.Chips {
		noAffinity.Chips[i].NUMA = npu.NoNUMA
	}
	for name, test := range map[string]struct {
		hardware sim.Spec
		nics     []nic
		claims   []shape.Shape
		// want has the devices of each pod, until no further pod fits.
		want []string
	}{
		"each NUMA node serves one pod": {sim.CA25x8(), twoEach, []shape.Shape{withNICs(4, 2)}, []string{"0-3 a0 a1", "16-19 b0 b1"}},
		"one NUMA node is a NIC short":  {sim.CA25x8(), twoEach[:4], []shape.Shape{withNICs(4, 2)}, []string{"16-19 b0 b1"}},
		"single chips": {
			sim.CA22x8(), twoEach, []shape.Shape{withNICs(1, 1)}, []string{"0-0 a0", "1-1 a1", "4-4 b0", "5-5 b1"},
		},
		"RDMA is not required": {
			sim.CR13x4(), twoEach, []shape.Shape{{NPUs: 4, NICs: shape.NICs{Count: 3, AllowNonRDMA: true}}}, []string{"0-3 plain a0 a1"},
		},
		"the block spans NUMA nodes": {sim.CA22x8(), twoEach, []shape.Shape{withNICs(8, 2)}, nil},
		"two claims take a whole server": {
			sim.CA25x8(), twoEach, []shape.Shape{withNICs(16, 2), withNICs(16, 2)}, []string{"0-15 a0 a1, 16-31 b0 b1"},
		},
		"the chips have no NUMA affinity": {
			noAffinity, []nic{{"a0", 0, true}, {"none", npu.NoNUMA, true}}, []shape.Shape{withNICs(4, 1)}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, test.hardware)
			for _, release := range dranetReleases {
				var got []string
				taken := sets.New[structured.DeviceID]()
				for {
					devices := s.allocateWithNICs(release, test.nics, taken, test.claims)
					if devices == "" {
						break
					}
					got = append(got, devices)
				}
				if !slices.Equal(got, test.want) {
					t.Errorf("with dranet %s, the pods got %q, want %q", release.name, got, test.want)
				}
			}
		})
	}
}
