package preemption

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/shape"
)

// maxClaims bounds the claims that are read for one pod. No node has more NPUs.
const maxClaims = resourcev1.ResourceSliceMaxDevices

// demand is one way in which a pod's claims can be met.
type demand struct {
	// parts has the NPUs that the pod lacks.
	parts []part
	// key is the same for pods with the same parts, unless they also need other drivers' devices.
	key string
	podClaims
}

// podClaims are a pod's claims for any driver.
type podClaims struct {
	// open claims have no devices yet. They include one for the limits that Kubernetes itself serves through DRA.
	open, allocated []*resourcev1.ResourceClaim
	// limitsThroughDRA names those limits.
	limitsThroughDRA []corev1.ResourceName
}

// openUIDs leaves out the claim for the limits, which does not exist yet.
func (c podClaims) openUIDs() (uids []types.UID) {
	for _, claim := range c.open {
		if claim.UID != "" {
			uids = append(uids, claim.UID)
		}
	}
	return uids
}

// needsOtherDrivers reports whether an open claim asks for a device that is not an NPU, such as a NIC.
func (c podClaims) needsOtherDrivers(fleet *fleet) bool {
	for _, claim := range c.open {
		for _, request := range claim.Spec.Devices.Requests {
			for _, alternative := range shape.Alternatives(request) {
				if class, err := fleet.classes.Get(alternative.DeviceClassName); err == nil && !kube.IsNPUClass(class, fleet.driver) {
					return true
				}
			}
		}
	}
	return false
}

// part is some requests whose NPUs must agree on some attributes. A request without constraints is a part of its own.
type part struct {
	Requests []request
	Agree    []resourcev1.FullyQualifiedName
}

type request struct {
	// Selectors are the class's and the request's own.
	Selectors   []string
	Tolerations []resourcev1.DeviceToleration
	// Count is 0 for a request that wants all the devices that match.
	Count int
}

// deviceClasses implements the allocator's DeviceClassLister.
type deviceClasses []resourcev1.DeviceClass

func (all deviceClasses) Get(name string) (*resourcev1.DeviceClass, error) {
	for i := range all {
		if all[i].Name == name {
			return &all[i], nil
		}
	}
	return nil, obstaclef("the DeviceClass %s does not exist", name)
}

func (all deviceClasses) List() (classes []*resourcev1.DeviceClass, _ error) {
	for i := range all {
		classes = append(classes, &all[i])
	}
	return classes, nil
}

// readDemands returns the ways in which a pod can get its NPUs, in the order that it prefers them. It returns none for a pod
// that lacks no NPU.
func (p *planner) readDemands(ctx context.Context, fleet *fleet, pod *corev1.Pod) ([]*demand, error) {
	claims, err := p.readClaims(ctx, pod)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(claims.openUIDs(), fleet.reservedClaims.Has) {
		return nil, obstacle("NPUs are already being freed for another pod that shares its claim")
	}
	claims.addLimits(pod, fleet.classes)
	return claims.demands(fleet)
}

func (p *planner) readClaims(ctx context.Context, pod *corev1.Pod) (claims podClaims, err error) {
	if len(pod.Spec.ResourceClaims) > maxClaims {
		return claims, obstaclef("it has more than %d claims", maxClaims)
	}
	for _, declared := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &declared)
		if err != nil {
			return claims, obstaclef("its claim %s has not been created", declared.Name)
		}
		if name == nil {
			continue
		}
		claim := &resourcev1.ResourceClaim{}
		err = p.live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: *name}, claim)
		switch {
		case apierrors.IsNotFound(err), claim.DeletionTimestamp != nil:
			return claims, obstaclef("its claim %s does not exist, or is being deleted", *name)
		case err != nil:
			return claims, fmt.Errorf("read claim %s: %w", *name, err)
		case claim.Status.Allocation != nil:
			claims.allocated = append(claims.allocated, claim)
		case !slices.ContainsFunc(claims.open, func(other *resourcev1.ResourceClaim) bool { return other.UID == claim.UID }):
			claims.open = append(claims.open, claim)
		}
	}
	return claims, nil
}

// addLimits adds the claim that the scheduler makes for the limits that a DeviceClass serves.
func (c *podClaims) addLimits(pod *corev1.Pod, classes deviceClasses) {
	// The API server drops extendedResourceName while that feature is off.
	if !slices.ContainsFunc(classes, func(class resourcev1.DeviceClass) bool { return class.Spec.ExtendedResourceName != nil }) {
		return
	}
	amounts := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	claim := &resourcev1.ResourceClaim{}
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		i := slices.IndexFunc(classes, func(class resourcev1.DeviceClass) bool {
			implicitName := resourcev1.ResourceDeviceClassPrefix + class.Name
			return string(name) == implicitName || string(name) == ptr.Deref(class.Spec.ExtendedResourceName, "")
		})
		if amount := amounts[name]; i >= 0 && amount.Sign() > 0 {
			c.limitsThroughDRA = append(c.limitsThroughDRA, name)
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourcev1.DeviceRequest{
				Name: fmt.Sprint("limit-", len(c.limitsThroughDRA)),
				Exactly: &resourcev1.ExactDeviceRequest{
					DeviceClassName: classes[i].Name, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: amount.Value(),
				},
			})
		}
	}
	if len(c.limitsThroughDRA) > 0 {
		c.open = append(c.open, claim)
	}
}

// demands has one demand with each request's first alternative, one with each request's second, and so on.
// A request with fewer alternatives keeps its last.
func (c podClaims) demands(fleet *fleet) (demands []*demand, err error) {
	for alternative := range resourcev1.FirstAvailableDeviceRequestMaxSize {
		d := &demand{podClaims: c}
		for _, claim := range c.open {
			parts, err := partsOf(claim.Spec.Devices, alternative, fleet)
			if err != nil {
				return nil, err
			}
			d.parts = append(d.parts, parts...)
		}
		encoded, err := json.Marshal(d.parts)
		if err != nil {
			return nil, err
		}
		// A reservation records only chips. If two pods with NICs could join one, both would count on the same free NICs.
		if c.needsOtherDrivers(fleet) {
			encoded = fmt.Append(encoded, c.openUIDs())
		}
		d.key = fmt.Sprintf("%.8x", sha256.Sum256(encoded))
		if len(d.parts) > 0 && !slices.ContainsFunc(demands, func(other *demand) bool { return other.key == d.key }) {
			demands = append(demands, d)
		}
	}
	return demands, nil
}

// partsOf leaves out other drivers' requests, and constraints that hold only for one alternative of a request.
// The scheduler's allocator has the last word on those.
func partsOf(claim resourcev1.DeviceClaim, alternative int, fleet *fleet) (parts []part, err error) {
	partByConstraints := map[string]int{}
	for _, asked := range claim.Requests {
		alternatives := shape.Alternatives(asked)
		if len(alternatives) == 0 || (asked.Exactly != nil && ptr.Deref(asked.Exactly.AdminAccess, false)) {
			continue
		}
		chosen := alternatives[min(alternative, len(alternatives)-1)]
		class, err := fleet.classes.Get(chosen.DeviceClassName)
		if err != nil {
			return nil, err
		}
		if !kube.IsNPUClass(class, fleet.driver) {
			continue
		}
		wanted := request{Tolerations: chosen.Tolerations}
		if chosen.AllocationMode != resourcev1.DeviceAllocationModeAll {
			wanted.Count = int(min(max(chosen.Count, 1), resourcev1.ResourceSliceMaxDevices+1))
		}
		for _, selector := range slices.Concat(class.Spec.Selectors, chosen.Selectors) {
			if selector.CEL != nil {
				wanted.Selectors = append(wanted.Selectors, selector.CEL.Expression)
			}
		}
		agree, constraints := constraintsOn(claim, asked.Name)
		index, joins := partByConstraints[constraints]
		if !joins || constraints == "" {
			index = len(parts)
			parts, partByConstraints[constraints] = append(parts, part{Agree: agree}), index
		}
		parts[index].Requests = append(parts[index].Requests, wanted)
	}
	return parts, nil
}

// constraintsOn returns the attributes on which a request must agree with others, and a text that is the same for the
// requests under the same constraints.
func constraintsOn(claim resourcev1.DeviceClaim, request string) (agree []resourcev1.FullyQualifiedName, key string) {
	var indexes strings.Builder
	for i, constraint := range claim.Constraints {
		applies := len(constraint.Requests) == 0 || slices.Contains(constraint.Requests, request)
		if applies && constraint.MatchAttribute != nil {
			agree = append(agree, *constraint.MatchAttribute)
			fmt.Fprint(&indexes, i, " ")
		}
	}
	slices.Sort(agree)
	return agree, indexes.String()
}
