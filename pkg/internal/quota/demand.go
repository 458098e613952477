package quota

import corev1 "k8s.io/api/core/v1"

// Demand returns a function that counts the chips that a pod of the namespace asks for, by any route. A shared claim
// counts for each of its pods.
func (n Namespace) Demand() func(Pod) float64 {
	c := counter{quota: &corev1.ResourceQuota{}, key: TotalKey, driver: n.Driver}
	claims := indexClaims(n.Claims)
	return func(pod Pod) float64 { return float64(c.ofPod(pod, claims, map[*Claim]bool{})) / quartersPerChip }
}
