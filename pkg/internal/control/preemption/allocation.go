package preemption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
)

// allocatorTime bounds the allocator's search, which can be long for a claim that does not fit.
const allocatorTime = time.Second

// allocatorFeatures are all on, since the API server has dropped the fields of any feature that the cluster has off.
var allocatorFeatures = structured.Features{
	AdminAccess: true, ConsumableCapacity: true, DeviceBindingAndStatus: true, DeviceTaints: true,
	ListTypeAttributes: true, PartitionableDevices: true, PrioritizedList: true,
}

// readDevices gives a node its ResourceSlices, with the taints that DeviceTaintRules add.
func (e *examiner) readDevices(ctx context.Context, node *liveNode, demand *demand) error {
	if e.taintRules == nil {
		rules, err := kube.ReadTaintRules(ctx, e.live)
		if err != nil {
			return fmt.Errorf("list DeviceTaintRules: %w", err)
		}
		e.taintRules = &rules
	}
	nodeNames := []string{node.Name}
	if demand.needsOtherDrivers(e.fleet) {
		nodeNames = append(nodeNames, "") // A slice of network-attached devices names no node.
	}
	for _, name := range nodeNames {
		var list resourcev1.ResourceSliceList
		if err := e.live.List(ctx, &list, client.MatchingFields{resourcev1.ResourceSliceSelectorNodeName: name}); err != nil {
			return fmt.Errorf("list ResourceSlices: %w", err)
		}
		for i := range list.Items {
			node.slices = append(node.slices, &list.Items[i])
		}
	}
	var newest int64
	for _, slice := range node.slices {
		spec := &slice.Spec
		for i := range spec.Devices {
			device := &spec.Devices[i]
			device.Taints = append(device.Taints, kube.TaintsByRules(*e.taintRules, spec.Driver, spec.Pool.Name, device.Name)...)
		}
		// The agent publishes one slice, and an outdated one may linger beside it.
		if spec.Driver == e.fleet.driver && spec.Pool.Name == node.Name && spec.Pool.Generation >= newest {
			node.chips, newest = spec.Devices, spec.Pool.Generation
		}
	}
	return nil
}

// checkAllocation asks the scheduler's own allocator whether the pod's claims fit on the plan's chips. That covers what
// the choice of chips leaves out, such as a NIC that must be on the same NUMA node.
func (e *examiner) checkAllocation(ctx context.Context, node *liveNode, candidate *plan) error {
	taken := sets.New[structured.DeviceID]()
	for _, chip := range node.chips {
		if !slices.Contains(candidate.chips, chip.Name) {
			taken.Insert(structured.MakeDeviceID(e.fleet.driver, node.Name, chip.Name))
		}
	}
	if candidate.demand.needsOtherDrivers(e.fleet) {
		e.addOtherDriversDevices(taken, node, slices.Concat(candidate.victims, candidate.leaving))
	}
	search, cancel := context.WithTimeout(ctx, allocatorTime)
	defer cancel()
	state := structured.AllocatedState{AllocatedDevices: taken}
	allocator, err := structured.NewAllocator(search, allocatorFeatures, state, e.fleet.classes, node.slices, compiledSelectors())
	if err != nil {
		return fmt.Errorf("make an allocator: %w", err)
	}
	results, err := allocator.Allocate(search, node.Node, candidate.demand.open)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return obstacle("the search for its devices takes too long")
	case err != nil:
		return obstaclef("its claims cannot be allocated: %v", err)
	case len(results) == 0:
		return obstacle("its claims would not fit even with those NPUs, for want of another device or because of a constraint")
	}
	return nil
}

// addOtherDriversDevices adds the node's devices, other than NPUs, that stay allocated when these pods have gone.
func (e *examiner) addOtherDriversDevices(taken sets.Set[structured.DeviceID], node *liveNode, going []*corev1.Pod) {
	pools := sets.New[string]()
	for _, slice := range node.slices {
		pools.Insert(slice.Spec.Pool.Name)
	}
	goingUIDs := uidsOf(going)
	stays := func(consumer resourcev1.ResourceClaimConsumerReference) bool {
		return !slices.Contains(goingUIDs, consumer.UID)
	}
	for i := range e.fleet.claims {
		claim := &e.fleet.claims[i]
		if consumers := claim.Status.ReservedFor; len(consumers) > 0 && !slices.ContainsFunc(consumers, stays) {
			continue
		}
		for result := range exclusiveDevices(claim) {
			if result.Driver != e.fleet.driver && pools.Has(result.Pool) {
				taken.Insert(structured.MakeDeviceID(result.Driver, result.Pool, result.Device))
			}
		}
	}
}
