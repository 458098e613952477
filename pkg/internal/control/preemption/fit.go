package preemption

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
)

// The checks in this file, neighbours.go and volumes.go follow the scheduler's filters, which cannot be imported.
// Each returns an obstacle if the filter would refuse the pod.

// checkNodeAccepts is for the rules that no eviction changes. allocated are the pod's claims that have devices already.
func checkNodeAccepts(
	node *corev1.Node, pod *corev1.Pod, affinity nodeaffinity.RequiredNodeAffinity, allocated []*resourcev1.ResourceClaim,
) error {
	if matches, _ := affinity.Match(node); !matches {
		return obstacle("its node selector or affinity does not match")
	}
	if node.Spec.Unschedulable || kube.NodeIsDown(node) {
		return obstacle("the node is cordoned or not ready")
	}
	if !toleratesNode(pod, node) {
		return obstacle("the node has a taint that it does not tolerate")
	}
	for _, claim := range allocated {
		if selector := claim.Status.Allocation.NodeSelector; selector != nil {
			if matches, _ := schedulinghelper.MatchNodeSelectorTerms(node, selector); !matches {
				return obstaclef("the devices of its claim %s cannot be reached", claim.Name)
			}
		}
	}
	return nil
}

func toleratesNode(pod *corev1.Pod, node *corev1.Node) bool {
	keepsOff := func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !preempt.IsReservedTaint(*taint)
	}
	_, barred := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, keepsOff, true)
	return !barred
}

// checkResources is for CPU, memory, the number of pods and every other resource that does not come through DRA.
func checkResources(node *corev1.Node, pod *corev1.Pod, staying []*corev1.Pod, throughDRA []corev1.ResourceName) error {
	needs, left := requestsOf(pod), node.Status.Allocatable.DeepCopy()
	for _, other := range staying {
		for name, amount := range requestsOf(other) {
			if rest, limited := left[name]; limited {
				rest.Sub(amount)
				left[name] = rest
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		if need := needs[name]; !need.IsZero() && need.Cmp(left[name]) > 0 && !slices.Contains(throughDRA, name) {
			return obstaclef("it would still lack %s", name)
		}
	}
	return nil
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

func checkHostPorts(pod *corev1.Pod, staying []*corev1.Pod) error {
	for _, wanted := range hostPortsOf(pod) {
		for _, other := range staying {
			if slices.ContainsFunc(hostPortsOf(other), func(used corev1.ContainerPort) bool { return portsClash(wanted, used) }) {
				return obstaclef("another pod has its host port %d", wanted.HostPort)
			}
		}
	}
	return nil
}

func hostPortsOf(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	isOneOff := func(container corev1.Container) bool { return container.RestartPolicy == nil }
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), isOneOff)
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func portsClash(a, b corev1.ContainerPort) bool {
	const everyAddress = "0.0.0.0"
	first, second := cmp.Or(a.HostIP, everyAddress), cmp.Or(b.HostIP, everyAddress)
	sameAddress := first == second || first == everyAddress || second == everyAddress
	return sameAddress && a.HostPort == b.HostPort && a.Protocol == b.Protocol
}
