package restart

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// nodeState is what the decision for one node goes by.
type nodeState struct {
	node *corev1.Node
	// rblnNode is empty if the node has no RBLNNode.
	rblnNode *v1alpha1.RBLNNode
	// pods are the operator's pods for the node.
	pods []corev1.Pod
	// hasPolicy is false while the operator is being removed, when nobody may be left to lift a taint.
	hasPolicy bool
}

// needsTaint reports whether the scheduler could send the node a pod that its kubelet would fail for
// want of the device plugin. The kubelet stops advertising the NPUs soon after the plugin has gone,
// so an agent that does not come back keeps other pods off the node only until then.
func (s nodeState) needsTaint() bool {
	// Kubernetes has itself tainted a node that is down, and that node's kubelet may never correct the count of NPUs.
	if !s.hasPolicy || kube.NodeIsDown(s.node) {
		return false
	}
	return s.usesDevicePlugin() && s.advertisesNPUs() && !slices.ContainsFunc(s.pods, isServingAgent)
}

// usesDevicePlugin requires both the spec and the agent's report to name the device plugin. Until an agent has taken
// the node over, the NPUs that the Node advertises come from the vendor's plugin.
func (s nodeState) usesDevicePlugin() bool {
	spec := &s.rblnNode.Spec
	wanted := spec.API == v1alpha1.APIDevicePlugin && spec.Withdrawal == ""
	return wanted && s.rblnNode.Status.API == v1alpha1.APIDevicePlugin
}

// advertisesNPUs leaves out the other workload's resources, which another plugin may serve.
func (s nodeState) advertisesNPUs() bool {
	isOurs := rbln.IsContainerResource
	if s.rblnNode.Status.Workload == v1alpha1.WorkloadVMPassthrough {
		isOurs = rbln.IsVMResource
	}
	for name, quantity := range s.node.Status.Allocatable {
		if isOurs(string(name)) && !quantity.IsZero() {
			return true
		}
	}
	return false
}

// isServingAgent relies on the agent's readiness probe, which passes once the kubelet has the agent's devices.
func isServingAgent(pod corev1.Pod) bool {
	return isAgent(&pod) && pod.DeletionTimestamp == nil && podinfo.Ready(&pod)
}

func isAgent(pod *corev1.Pod) bool { return pod.Labels[rbln.ComponentLabel] == rbln.Agent }
