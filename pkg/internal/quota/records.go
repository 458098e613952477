package quota

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/shape"
)

// maxLimit keeps sums from overflowing. No node has nearly so many NPUs.
const maxLimit = 1 << 32

// Pod is what a quota needs to know of a pod. The controller's replicas pass it to each other as JSON.
type Pod struct {
	UID    types.UID                     `json:"uid"`
	Traits Traits                        `json:"traits,omitzero"`
	Limits map[corev1.ResourceName]int64 `json:"limits,omitempty"`
	Claims []PodClaim                    `json:"claims,omitempty"`
	// LimitsClaim names the claim that the scheduler has made for the limits, where Kubernetes itself serves them through DRA.
	LimitsClaim string `json:"-"`
}

// PodClaim is an entry of a pod's spec.resourceClaims.
type PodClaim struct {
	Name string `json:"name"`
	// Claim names the ResourceClaim, once that is known.
	Claim    string `json:"claim,omitempty"`
	Template string `json:"template,omitempty"`
}

// Claim is what a quota needs to know of a ResourceClaim.
type Claim struct {
	Name string `json:"name"`
	// Owner is the pod for which the claim was made, and NameInPod is the name of that pod's PodClaim. A tenant can
	// forge both.
	Owner     types.UID `json:"owner,omitempty"`
	NameInPod string    `json:"nameInPod,omitempty"`
	// ForLimits says that a scheduler is known to have made the claim for its owner's limits.
	ForLimits bool `json:"forLimits,omitempty"`
	// Abandoned says that the claim was made for a pod that no longer counts. The claim counts only if another pod uses
	// it.
	Abandoned bool      `json:"-"`
	Requests  []Request `json:"requests,omitempty"`
}

// Request lists alternatives, of which the scheduler allocates one.
type Request []Devices

// Devices is a number of devices of one DeviceClass.
type Devices struct {
	Class string `json:"class"`
	Count int64  `json:"count"`
}

// PodOf returns the record of a pod.
func PodOf(pod *corev1.Pod) Pod {
	record := Pod{UID: pod.UID, Traits: traitsOf(pod), Limits: map[corev1.ResourceName]int64{}}
	for name, quantity := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true}) {
		if !MayBeNPU(string(name)) || quantity.Sign() <= 0 {
			continue
		}
		record.Limits[name] = maxLimit
		if quantity.CmpInt64(maxLimit) < 0 {
			record.Limits[name] = quantity.Value()
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		name, _, _ := resourceclaim.Name(pod, &claim) // The error means that the claim has not been made yet.
		entry := PodClaim{Name: claim.Name, Claim: ptr.Deref(name, "")}
		if template, ours := limits.TemplateOf(claim); ours {
			entry.Template = template.Name()
		}
		record.Claims = append(record.Claims, entry)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		record.LimitsClaim = status.ResourceClaimName
	}
	return record
}

// IsOverdue is Kubernetes' rule for a pod that is stuck in its deletion, as on a lost node. Such a pod no longer counts
// towards a quota.
func IsOverdue(pod *corev1.Pod, now time.Time) bool {
	grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
	return pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > grace
}

// Owns reports whether a claim was made for this pod's limits, going by the pod's status, which a tenant cannot forge.
func (p Pod) Owns(claim Claim) bool {
	named := func(entry PodClaim) bool { return entry.Template != "" && entry.Claim == claim.Name }
	return claim.Name == p.LimitsClaim || slices.ContainsFunc(p.Claims, named)
}

// ClaimOf returns the record of a claim. It leaves out requests for other drivers' devices, and requests with admin
// access, which hold no device.
func ClaimOf(claim *resourcev1.ResourceClaim, driver string) Claim {
	record := Claim{Name: claim.Name}
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "Pod" {
		record.Owner, record.NameInPod = owner.UID, claim.Annotations[resourcev1.PodResourceClaimAnnotation]
	}
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil && ptr.Deref(request.Exactly.AdminAccess, false) {
			continue
		}
		var alternatives Request
		for _, choice := range shape.Alternatives(request) {
			devices := Devices{choice.DeviceClassName, min(max(choice.Count, 1), maxLimit)}
			if choice.AllocationMode == resourcev1.DeviceAllocationModeAll {
				devices.Count = maxCount
			}
			if deviceOfClass(devices.Class, driver).quarters > 0 && !slices.Contains(alternatives, devices) {
				alternatives = append(alternatives, devices)
			}
		}
		record.add(alternatives)
	}
	return record
}

// add appends a request to the claim. It merges requests of the same class that have a single alternative, so that the
// record of a shape is as short as the record of a plain count.
func (c *Claim) add(request Request) {
	if len(request) == 0 {
		return
	}
	for _, earlier := range c.Requests {
		if len(request) == 1 && len(earlier) == 1 && earlier[0].Class == request[0].Class {
			earlier[0].Count += request[0].Count
			return
		}
	}
	c.Requests = append(c.Requests, request)
}
