// Package quota counts a namespace's NPUs over every route by which pods can get them. A route is a resource name or a
// DeviceClass. Kubernetes counts each route under a key of its own, and a route without a key has no limit. The package
// does no I/O.
package quota

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Namespace holds the pods and claims that ask for NPUs in one namespace.
type Namespace struct {
	// Driver names the DRA driver.
	Driver string
	// Pods leaves out the pods that have ended. A pod that is moving to another scope is listed twice.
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
				"(limits and claims both count, also while they wait): end other NPU work in this namespace, "+
				"or have the quota raised",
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
