// Package quota counts a namespace's NPUs over every route by which pods can get them. Kubernetes counts each
// resource name and each DeviceClass under a key of its own, and a route without a key has no limit. It does no I/O.
package quota

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/limits"
)

// Namespace is all that asks for NPUs in one namespace.
type Namespace struct {
	// Driver names the DRA driver.
	Driver string
	// Pods leaves out those that have ended. A pod that is moving to another scope is there twice.
	Pods   []Pod
	Claims []Claim
}

// With returns the namespace with more pods and claims.
func (n Namespace) With(pods []Pod, claims []Claim) Namespace {
	return Namespace{n.Driver, slices.Concat(n.Pods, pods), slices.Concat(n.Claims, claims)}
}

// Check returns an error if going from before to after takes the use of one of a quota's Keys past its limit.
// A change that adds nothing passes, even in a namespace that is over its quota.
func Check(quota *corev1.ResourceQuota, before, after Namespace) error {
	for _, key := range Keys(quota, after.Driver) {
		hard := quota.Spec.Hard[key]
		wanted := after.Used(quota, key)
		if wanted <= hard.AsApproximateFloat64() {
			continue
		}
		if used := before.Used(quota, key); wanted > used {
			// The first part has the form of Kubernetes' own message, which tools and people know.
			return fmt.Errorf("exceeded quota: %s, requested: %s=%v, used: %[2]s=%[4]v, limited: %[2]s=%[5]s "+
				"(limits and claims both count, also while they wait): end other NPU work in this namespace, or have the quota raised",
				quota.Name, key, wanted-used, used, &hard)
		}
	}
	return nil
}

// Used returns what the namespace uses of one of a quota's Keys.
func (n Namespace) Used(quota *corev1.ResourceQuota, key corev1.ResourceName) float64 {
	c := counter{quota: quota, key: key, driver: n.Driver}
	scopes := scopesOf(quota)
	claims := indexClaims(n.Claims)

	var quarters int64
	counted := map[*Claim]bool{}
	countedPods := map[types.UID]bool{}
	for _, pod := range n.Pods {
		if pod.Traits.meetAll(scopes) && !countedPods[pod.UID] {
			countedPods[pod.UID] = true
			quarters += c.ofPod(pod, claims, counted)
		}
	}
	// Scopes select pods, so a claim that no selected pod uses counts only in a quota without scopes.
	for i := range n.Claims {
		if claim := &n.Claims[i]; len(scopes) == 0 && !counted[claim] && !claim.Abandoned {
			quarters += c.ofClaim(claim, "")
		}
	}
	return float64(quarters) / quartersPerChip
}

type claimIndex struct {
	// byName has several claims under a name after a try to create one that exists.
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

// of returns the claims that may serve one of a pod's entries. Only their names in the pod's spec and status are
// certain, but a claim is made a moment before the status names it.
func (index claimIndex) of(pod Pod, entry PodClaim) (claims []*Claim) {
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

// counter says how much things count under one key of one quota, in quarters of a chip.
type counter struct {
	quota  *corev1.ResourceQuota
	key    corev1.ResourceName
	driver string
}

// ofPod counts a pod's limits, and those of its claims that are not among counted. It adds them to counted.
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
	quarters = max(ofLimits, ofLimitsClaim) // Both stand for the same NPUs.

	for _, entry := range pod.Claims {
		template, converted := limits.TemplateNamed(entry.Template)
		made := claims.of(pod, entry)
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

// ofClaim takes the resource whose limit the claim was converted from, or nothing.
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

// ofDevice counts one device. It was asked for under a resource's name, on a class, or both if its pod was converted.
func (c counter) ofDevice(d device, resource corev1.ResourceName, class string) int64 {
	_, hasResourceKey := c.quota.Spec.Hard[resourceKey(resource)]
	_, hasClassKey := c.quota.Spec.Hard[ClassKey(class)]
	isTotal := c.key == TotalKey || c.key == ClassKey(c.driver)
	switch {
	case !isTotal && c.key == resourceKey(resource):
		return quartersPerChip // Such a key counts devices, whatever their size.
	case !isTotal:
		return 0
	case c.key != TotalKey && class == "":
		return 0 // The class's key counts only what DRA serves.
	case !d.wholeChip && (hasResourceKey || hasClassKey):
		return 0 // The administrator has given these devices an allowance of their own.
	}
	return d.quarters
}
