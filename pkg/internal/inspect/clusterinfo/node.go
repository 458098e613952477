package clusterinfo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// StaleReason says why an RBLNNode's status may be out of date. The status stays in the cluster after the agent that
// wrote it has stopped.
type StaleReason string

// These are the reasons for a stale status. `kubectl rbln status` shows them as a node's state.
const (
	NodeDown  StaleReason = "NodeNotReady"
	AgentDown StaleReason = "AgentDown"
	NoReport  StaleReason = "NoReport"
	OldReport StaleReason = "ReportOutdated"
)

// Meaning explains the reason in a sentence for the user.
func (r StaleReason) Meaning() string {
	switch r {
	case NodeDown:
		return "The node is not Ready, so its report may be out of date"
	case AgentDown:
		return "No agent is running, so NPU pods can neither start nor end"
	case NoReport:
		return "The agent has not reported"
	case OldReport:
		return "The report is from before the node's last boot"
	}
	return ""
}

// Node is an RBLNNode together with the Kubernetes Node and the agent pod of the same machine.
type Node struct {
	RBLNNode *v1alpha1.RBLNNode
	// KubeNode and Agent are nil if they do not exist or could not be read.
	KubeNode *corev1.Node
	Agent    *corev1.Pod
	// StaleReason is empty if nothing suggests that the RBLNNode's status is out of date.
	StaleReason StaleReason
}

// Join matches each RBLNNode with its Node and its agent pod. podsKnown says that the pods could be listed; otherwise a
// missing pod is not taken for an agent that is down.
func Join(rblnNodes []*v1alpha1.RBLNNode, kubeNodes []*corev1.Node, pods []*corev1.Pod, podsKnown bool) []Node {
	byName, agents := map[string]*corev1.Node{}, map[string]*corev1.Pod{}
	for _, kubeNode := range kubeNodes {
		byName[kubeNode.Name] = kubeNode
	}
	for _, pod := range pods {
		isAgent := pod.Labels[rbln.ComponentLabel] == rbln.Agent && mountsHost(pod)
		if isAgent && !running(agents[pod.Spec.NodeName]) {
			agents[pod.Spec.NodeName] = pod
		}
	}
	nodes := make([]Node, len(rblnNodes))
	for i, rblnNode := range rblnNodes {
		node := Node{RBLNNode: rblnNode, KubeNode: byName[rblnNode.Name], Agent: agents[rblnNode.Name]}
		switch {
		case node.KubeNode != nil && !ready(node.KubeNode):
			node.StaleReason = NodeDown
		case podsKnown && !running(node.Agent):
			node.StaleReason = AgentDown
		case meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeReady) == nil:
			node.StaleReason = NoReport
		case node.KubeNode != nil && isFromEarlierBoot(rblnNode, node.KubeNode):
			node.StaleReason = OldReport
		}
		nodes[i] = node
	}
	return nodes
}

// Faulty reports whether a chip is broken. No chip works while the node's driver is being replaced or the chips are
// being bound to another driver, so an unhealthy chip does not count as faulty then.
func (n Node) Faulty(device v1alpha1.Device) bool {
	ready := meta.FindStatusCondition(n.RBLNNode.Status.Conditions, v1alpha1.NodeReady)
	rebinding := ready != nil && ready.Reason == "Rebinding"
	replacingDriver := n.RBLNNode.Spec.PermittedDriver != "" && n.RBLNNode.Spec.Withdrawal != ""
	return !device.Healthy && !rebinding && !replacingDriver
}

func isFromEarlierBoot(rblnNode *v1alpha1.RBLNNode, node *corev1.Node) bool {
	return rblnNode.Status.BootID != "" && rblnNode.Status.BootID != node.Status.NodeInfo.BootID
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func running(agent *corev1.Pod) bool {
	return agent != nil && slices.ContainsFunc(agent.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == rbln.Agent && c.State.Running != nil
	})
}
