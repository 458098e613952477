package dra

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// recordOf lists the claim's devices that are this driver's, without their groups.
func (p *Plugin) recordOf(claim *resourceapi.ResourceClaim) (ledger.Record, error) {
	driver, node := p.DriverName, p.NodeName
	record := ledger.Record{Kind: v1alpha1.HolderClaim, ID: string(claim.UID), Namespace: claim.Namespace, Name: claim.Name}
	if claim.Status.Allocation == nil {
		return record, fmt.Errorf("claim %s is not allocated", claim.Name)
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != driver {
			continue
		}
		if result.Pool != node {
			return record, fmt.Errorf("claim %s has a device of node %s, not of %s", claim.Name, result.Pool, node)
		}
		grant, err := p.grantOf(claim, result.Device)
		if err != nil {
			return record, fmt.Errorf("claim %s was not allocated from this driver's devices; recreate it: %w", claim.Name, err)
		}
		forVM := strings.HasPrefix(classOf(claim, result.Request), vfioClassPrefix)
		if len(record.Grants) > 0 && forVM != record.Passthrough {
			return record, fmt.Errorf("claim %s asks for NPUs both for a container and for a virtual machine, and a node serves only one", claim.Name)
		}
		if record.Passthrough = forVM; forVM {
			if ptr.Deref(result.AdminAccess, false) {
				return record, fmt.Errorf("claim %s asks for admin access to a VFIO device, which only one process can open: drop adminAccess", claim.Name)
			}
			record.PodClaim = claim.Annotations[resourceapi.PodResourceClaimAnnotation]
		}
		grant.Request, grant.Admin = resourceclaim.BaseRequestRef(result.Request), ptr.Deref(result.AdminAccess, false)
		record.Grants = append(record.Grants, grant)
	}
	return record, nil
}

// vfioClassPrefix starts the name of a DeviceClass for virtual machines. A device has the same name
// for both workloads, so the class is all that tells what an allocation was made for.
const vfioClassPrefix = "vfio-"

// classOf returns the DeviceClass of a request or subrequest.
func classOf(claim *resourceapi.ResourceClaim, reference string) string {
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil && request.Name == reference {
			return request.Exactly.DeviceClassName
		}
		for _, sub := range request.FirstAvailable {
			if request.Name+"/"+sub.Name == reference {
				return sub.DeviceClassName
			}
		}
	}
	return ""
}

// claimNames lists the ResourceClaims of a pod: named ones, those made from templates, and the one
// that the scheduler makes for extended resources.
func claimNames(pod *corev1.Pod) []string {
	var names []string
	for _, podClaim := range pod.Spec.ResourceClaims {
		if name := claimName(pod, podClaim.Name); name != "" {
			names = append(names, name)
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names = append(names, extended.ResourceClaimName)
	}
	return names
}

func claimName(pod *corev1.Pod, nameInPod string) string {
	for _, podClaim := range pod.Spec.ResourceClaims {
		if podClaim.Name == nameInPod {
			name, _, _ := resourceclaim.Name(pod, &podClaim)
			return ptr.Deref(name, "")
		}
	}
	return ""
}

// podView is how one pod spreads its NPUs over its containers.
type podView struct {
	name string
	// owns has the devices of all the pod's claims.
	owns npu.Set
	// containers has a set for each container that gets any.
	containers []npu.Set
}

// viewOf takes the pod's claims by name. It gives a container what the kubelet would.
func viewOf(pod *corev1.Pod, claims map[string]ledger.Record) podView {
	view := podView{name: pod.Name}
	for _, name := range claimNames(pod) {
		view.owns = view.owns.Union(claims[name].Held())
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if gets := devicesOf(pod, container, claims); len(gets) > 0 {
			view.containers = append(view.containers, npu.NewSet(gets...))
		}
	}
	return view
}

// devicesOf returns the devices of those claims that a container gets to hold.
func devicesOf(pod *corev1.Pod, container corev1.Container, claims map[string]ledger.Record) (gets []npu.Address) {
	add := func(claim, request string) {
		for _, grant := range claims[claim].Grants {
			if !grant.Admin && (request == "" || request == grant.Request) {
				gets = append(gets, grant.Address)
			}
		}
	}
	for _, reference := range container.Resources.Claims {
		add(claimName(pod, reference.Name), reference.Request)
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			if mapping.ContainerName == container.Name {
				add(extended.ResourceClaimName, mapping.RequestName)
			}
		}
	}
	return gets
}

// planGroups decides the groups of a claim's devices. A container can use one group only and a
// device is in one group only, so containers whose sets overlap must share a group.
func planGroups(held npu.Set, pods []podView) ([]npu.Set, error) {
	var groups []npu.Set
	for _, pod := range pods {
		for _, set := range pod.containers {
			var apart []npu.Set
			for _, group := range groups {
				if group.Overlaps(set) {
					set = set.Union(group)
				} else {
					apart = append(apart, group)
				}
			}
			groups = append(apart, set)
		}
	}
	groups = slices.DeleteFunc(groups, func(group npu.Set) bool { return !group.Overlaps(held) })
	unused := held
	for _, group := range groups {
		unused = unused.Without(group)
		for _, pod := range pods {
			if slices.ContainsFunc(pod.containers, group.Overlaps) && !pod.owns.Contains(group) {
				return nil, fmt.Errorf("pods that share this claim combine it with different claims, so the RSD group of pod %s "+
					"would take in %s, which that pod has no claim to: give those pods the same claims, or stop sharing",
					pod.name, group.Without(pod.owns))
			}
		}
	}
	if len(unused) > 0 {
		groups = append(groups, unused) // for a later pod, which most likely takes them together
	}
	slices.SortFunc(groups, slices.Compare)
	return groups, nil
}

// fits reports whether groups that were made for other pods serve this one too.
func (v podView) fits(groups []npu.Set) bool {
	for _, set := range v.containers {
		for _, group := range groups {
			if group.Overlaps(set) && (!group.Contains(set) || !v.owns.Contains(group)) {
				return false
			}
		}
	}
	return true
}
