package policy

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// AgentFitsOnNode returns an error if the agent's pod does not fit beside a node's pods. The scheduler would then
// preempt a pod. Among equal priorities it picks the newest pod, which is a user's job rather than a pod of the
// vendor's.
func AgentFitsOnNode(spec *v1beta1.RBLNClusterPolicySpec, node *corev1.Node, pods []corev1.Pod) error {
	needs := resources(spec).Requests
	needs[corev1.ResourcePods] = resource.MustParse("1")
	free := node.Status.Allocatable.DeepCopy()
	for i := range pods {
		if podinfo.Finished(&pods[i]) {
			continue
		}
		requests := resourcehelper.PodRequests(&pods[i], resourcehelper.PodResourcesOptions{UseStatusResources: true})
		requests[corev1.ResourcePods] = needs[corev1.ResourcePods]
		for name, left := range free {
			left.Sub(requests[name])
			free[name] = left
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		need := needs[name]
		if left, limited := free[name]; limited && !need.IsZero() && left.Cmp(need) < 0 {
			return fmt.Errorf("the agent's pod needs %s=%s, and the node has %s left: lower agent.resources.requests, or make room",
				name, &need, &left)
		}
	}
	return nil
}
