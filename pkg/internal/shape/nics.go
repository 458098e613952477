package shape

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// NICRequest names the request for a shape's NICs.
	NICRequest = "nic"
	// DefaultNICClass is the DeviceClass of the NICs in Rebellions' reference design. dranet does not create it.
	DefaultNICClass = "dranet"
)

// rdmaSelector tests for the attribute first, because a selector that fails on one device aborts the whole allocation.
const rdmaSelector = `has(device.attributes["dra.net"].rdma) && device.attributes["dra.net"].rdma`

// NICs are the network interfaces that a shape takes from dranet, on the NUMA node of its NPUs.
type NICs struct {
	Count int
	// Class names their DeviceClass. Empty means DefaultNICClass.
	Class string
	// AllowNonRDMA also accepts NICs that cannot do RDMA.
	AllowNonRDMA bool
}

// check returns an error if a claim for so many NPUs of the driver cannot have these NICs.
func (n NICs) check(npus int, driver string) error {
	switch {
	case n.Count == 0 && n != NICs{}:
		return errors.New("a NIC class or an RDMA setting has no effect without NICs: say how many NICs, or leave it out")
	case n.Count < 0 || n.Count > MaxPlainCount:
		// NICs have no positions, so they are a plain count, and the scheduler searches as long as it does for chips.
		return fmt.Errorf("a shape has 0 to %d NICs, not %d: for more, give the pod several claims", MaxPlainCount, n.Count)
	case npus+n.Count > resourceapi.AllocationResultsMaxSize:
		return fmt.Errorf("a claim holds at most %d devices, so %d NPUs leave no room for NICs: "+
			"give the pod two claims of %d NPUs, each with its own NICs", resourceapi.AllocationResultsMaxSize, npus, npus/2)
	case n.Class != "" && len(validation.IsDNS1123Subdomain(n.Class)) > 0:
		return fmt.Errorf("the NIC class %q is not a DeviceClass's name: 'kubectl get deviceclasses' lists the cluster's", n.Class)
	case strings.HasSuffix(n.Class, driver):
		return fmt.Errorf("the NIC class %q is a class of NPUs: name one that selects dranet's devices", n.Class)
	}
	return nil
}

// addTo adds the NICs to a claim for one block, and keeps all the claim's devices on one NUMA node.
func (n NICs) addTo(claim *resourceapi.DeviceClaim) {
	// A NIC is in no block, so the block's constraint must now name the NPUs.
	for i := range claim.Constraints {
		for _, request := range claim.Requests {
			claim.Constraints[i].Requests = append(claim.Constraints[i].Requests, request.Name)
		}
	}
	nics := &resourceapi.ExactDeviceRequest{DeviceClassName: cmp.Or(n.Class, DefaultNICClass), Count: int64(n.Count)}
	if !n.AllowNonRDMA {
		nics.Selectors = []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: rdmaSelector}}}
	}
	// The NICs come last. The scheduler goes through the requests in order, and would otherwise try every choice of NICs
	// on a node that has no free block.
	claim.Requests = append(claim.Requests, resourceapi.DeviceRequest{Name: NICRequest, Exactly: nics})
	claim.Constraints = append(claim.Constraints,
		resourceapi.DeviceConstraint{MatchAttribute: new(resourceapi.FullyQualifiedName(rbln.DranetNUMAAttribute))})
}
