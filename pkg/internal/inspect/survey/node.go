package survey

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Doubt is a reason not to believe a node's report, which outlives its agent.
type Doubt string

// The doubts.
const (
	NodeDown  Doubt = "NodeNotReady"
	AgentDown Doubt = "AgentDown"
	NoReport  Doubt = "NoReport"
	OldReport Doubt = "ReportOutdated"
)

// Meaning says it in words.
func (d Doubt) Meaning() string {
	switch d {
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

// Node is a report with what bears on it.
type Node struct {
	Report *v1alpha1.RBLNNode
	// Object and Agent are nil if they do not exist or could not be read.
	Object *corev1.Node
	Agent  *corev1.Pod
	// Doubt is empty if the report is current as far as can be told.
	Doubt Doubt
}

// Join matches each report with its Node and its agent. podsKnown says that the pods could be listed.
func Join(reports []*v1alpha1.RBLNNode, objects []*corev1.Node, pods []*corev1.Pod, podsKnown bool) []Node {
	byName, agents := map[string]*corev1.Node{}, map[string]*corev1.Pod{}
	for _, object := range objects {
		byName[object.Name] = object
	}
	for _, pod := range pods {
		isAgent := pod.Labels[rbln.ComponentLabel] == rbln.Agent && mountsHost(pod)
		if isAgent && !running(agents[pod.Spec.NodeName]) {
			agents[pod.Spec.NodeName] = pod
		}
	}
	nodes := make([]Node, len(reports))
	for i, report := range reports {
		node := Node{Report: report, Object: byName[report.Name], Agent: agents[report.Name]}
		switch {
		case node.Object != nil && !ready(node.Object):
			node.Doubt = NodeDown
		case podsKnown && !running(node.Agent):
			node.Doubt = AgentDown
		case meta.FindStatusCondition(report.Status.Conditions, v1alpha1.NodeReady) == nil:
			node.Doubt = NoReport
		case node.Object != nil && report.Status.BootID != "" && report.Status.BootID != node.Object.Status.NodeInfo.BootID:
			node.Doubt = OldReport
		}
		nodes[i] = node
	}
	return nodes
}

// Faulty says whether a chip is broken. No chip works while its driver is replaced or it is being
// bound to another, and that is no fault.
func (n Node) Faulty(device v1alpha1.Device) bool {
	if ready := meta.FindStatusCondition(n.Report.Status.Conditions, v1alpha1.NodeReady); ready != nil && ready.Reason == "Rebinding" {
		return false
	}
	return !device.Healthy && (n.Report.Spec.PermittedDriver == "" || n.Report.Spec.Withdrawal == "")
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
