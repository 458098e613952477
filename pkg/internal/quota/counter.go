package quota

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/limits"
)

// counter works out how much a pod, claim or device counts under one key of one quota, in quarters of a chip.
type counter struct {
	quota  *corev1.ResourceQuota
	key    corev1.ResourceName
	driver string
}

// ofPod counts a pod's limits and claims. It skips the claims that are in counted and adds the other claims to counted,
// so that a shared claim counts once.
func (c counter) ofPod(pod Pod, claims claimIndex, counted map[*Claim]bool) (quarters int64) {
	once := func(claim *Claim, asked corev1.ResourceName) int64 {
		if counted[claim] {
			return 0
		}
		counted[claim] = true
		return c.ofClaim(claim, asked)
	}

	var ofLimits, ofLimitsClaim int64
	for resource, count := range pod.Limits {
		if class, isClass := strings.CutPrefix(string(resource), resourcev1.ResourceDeviceClassPrefix); isClass {
			ofLimits += count * c.ofDevice(deviceOfClass(class, c.driver), "", class)
		} else {
			ofLimits += count * c.ofDevice(deviceOfResource(resource), resource, "")
		}
	}
	for _, claim := range claims.byOwner[pod.UID] {
		if claim.ForLimits || claim.Name == pod.LimitsClaim {
			ofLimitsClaim += once(claim, "")
		}
	}
	quarters = max(ofLimits, ofLimitsClaim) // The limits and the scheduler's claim for them are the same NPUs.

	for _, entry := range pod.Claims {
		template, converted := limits.TemplateNamed(entry.Template)
		made := claims.claimsFor(pod, entry)
		for _, claim := range made {
			quarters += once(claim, template.Resource)
		}
		if converted && len(made) == 0 {
			expected := Request{{limits.Class(template.Resource, c.driver), int64(template.NPUs)}}
			quarters += c.ofClaim(&Claim{Requests: []Request{expected}}, template.Resource)
		}
	}
	return quarters
}

// ofClaim counts a claim, taking the largest alternative of each request. asked is the resource whose limit the claim
// was converted from, or empty if the claim was not converted.
func (c counter) ofClaim(claim *Claim, asked corev1.ResourceName) (quarters int64) {
	for _, request := range claim.Requests {
		var most int64
		for _, devices := range request {
			resource := asked
			if devices.Class != limits.Class(asked, c.driver) {
				resource = ""
			}
			most = max(most, devices.Count*c.ofDevice(deviceOfClass(devices.Class, c.driver), resource, devices.Class))
		}
		quarters += most
	}
	return quarters
}

// ofDevice counts one device. The device was asked for under a resource name, on a class, or both if its pod was
// converted.
func (c counter) ofDevice(d device, resource corev1.ResourceName, class string) int64 {
	_, hasResourceKey := c.quota.Spec.Hard[resourceKey(resource)]
	_, hasClassKey := c.quota.Spec.Hard[ClassKey(class)]
	hasOwnKey := hasResourceKey || hasClassKey
	isTotal := c.key == TotalKey || c.key == ClassKey(c.driver)
	switch {
	case !isTotal && c.key == resourceKey(resource):
		return quartersPerChip // Such a key counts devices, whatever their size.
	case !isTotal:
		return 0
	case c.key != TotalKey && class == "":
		return 0 // The class's key counts only what DRA serves.
	case !d.wholeChip && hasOwnKey:
		return 0 // The administrator has given these devices an allowance of their own.
	}
	return d.quarters
}

type claimIndex struct {
	// byName has several claims under one name after an attempt to create a claim that already exists.
	byName  map[string][]*Claim
	byOwner map[types.UID][]*Claim
}

func indexClaims(claims []Claim) claimIndex {
	index := claimIndex{map[string][]*Claim{}, map[types.UID][]*Claim{}}
	for i := range claims {
		claim := &claims[i]
		index.byName[claim.Name] = append(index.byName[claim.Name], claim)
		index.byOwner[claim.Owner] = append(index.byOwner[claim.Owner], claim)
	}
	return index
}

// claimsFor returns the claims that may serve an entry of a pod's spec.resourceClaims. Only a claim that the pod's spec
// or status names is certain. A claim is made a moment before the status names it, so the claim's owner is the
// fallback.
func (index claimIndex) claimsFor(pod Pod, entry PodClaim) (claims []*Claim) {
	if named := index.byName[entry.Claim]; len(named) > 0 {
		return named
	}
	for _, claim := range index.byOwner[pod.UID] {
		if claim.NameInPod == entry.Name {
			claims = append(claims, claim)
		}
	}
	return claims
}
