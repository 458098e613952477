package doctor

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (c *checker) agentLog() string {
	return "read the agent's log: kubectl logs -n " + c.namespace + " POD, where 'kubectl get pods -o wide -n " + c.namespace +
		"' names the node's pod."
}

func (c *checker) checkNodes() {
	published := c.publishedDevices()
	for _, node := range c.Nodes {
		c.checkUpgrade(node)
		if node.StaleReason != "" {
			c.reportStale(node)
			continue
		}
		c.checkConditions(node)
		c.checkChips(node)
		c.checkPublished(node, published[node.RBLNNode.Name])
	}
	for _, node := range c.NodesWithoutRBLNNode {
		managed := c.Policy != nil && node.Labels[config.PresentLabel] == "true" && config.InScope(&c.Policy.Spec, node)
		if managed && c.Listed(clusterinfo.RBLNNodes) {
			c.add(diagnosis{
				severity: Fault,
				check:    "node-report",
				problem:  "The node has NPUs and no RBLNNode",
				fix:      "The controller makes it, so " + c.controllerLog(),
			}, subject("node", node), "")
		}
	}
}

func (c *checker) reportStale(node clusterinfo.Node) {
	d := diagnosis{
		severity: Fault,
		check:    "node-report",
		problem:  node.StaleReason.Meaning(),
		fix:      "If this lasts, " + c.agentLog(),
	}
	var detail string
	switch {
	case node.StaleReason == clusterinfo.NodeDown:
		d.fix = "Bring its kubelet back: kubectl describe node NODE"
	case node.StaleReason == clusterinfo.AgentDown && node.Agent == nil:
		d.problem = "The node has no agent pod"
		d.fix = "See why: kubectl describe daemonset -n " + c.namespace + " " + rbln.Agent
		if taint := c.taintAgainstAgent(node.KubeNode); taint != "" {
			d.fix, detail = "Add that taint to podDefaults.tolerations.", "the agent does not tolerate the taint "+taint
		} else if c.agentIsRefused() {
			return
		}
	case node.StaleReason == clusterinfo.AgentDown:
		d.fix = "See why: kubectl describe pod -n " + c.namespace + " POD"
		detail = "pod " + node.Agent.Name
		for _, container := range node.Agent.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				detail += ", " + waiting.Reason
			}
		}
	}
	c.add(d, subject("node", node.RBLNNode), detail)
}

func (c *checker) checkConditions(node clusterinfo.Node) {
	name, status := subject("node", node.RBLNNode), &node.RBLNNode.Status
	if status.ObservedGeneration < node.RBLNNode.Generation {
		c.add(diagnosis{
			severity: Warning,
			check:    "node-report",
			problem:  "The agent has not acted on the controller's latest request",
			fix:      "If this lasts, " + c.agentLog(),
		}, name, "")
	}
	if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady); ready.Status != metav1.ConditionTrue {
		d, known := notReady[ready.Reason]
		if !known {
			d = diagnosis{
				severity: Fault,
				check:    "node-not-ready",
				problem:  "The node does not offer its NPUs",
				fix:      "Follow the message, or " + c.agentLog(),
			}
		}
		c.add(d, name, ready.Message)
	}
	switch degraded := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeDegraded); {
	case degraded == nil || degraded.Status != metav1.ConditionTrue:
	case degraded.Reason == "NPUUnhealthy": // checkChips reports the faulty chips.
	case degraded.Reason == "InvalidAnnotation":
		c.add(diagnosis{
			severity: Warning,
			check:    "node-degraded",
			problem:  "The out-of-service list has an entry without effect",
			fix:      "Correct the Node's annotation " + v1alpha1.OutOfServiceAnnotation + ".",
		}, name, degraded.Message)
	default:
		c.add(diagnosis{
			severity: Fault,
			check:    "node-degraded",
			problem:  "The agent has a problem that it has not repaired",
			fix:      "Follow the message, or " + c.agentLog(),
		}, name, degraded.Message)
	}
	// Two chips of the same product and partition mode form a block, which a current agent would report.
	hasPair := len(status.Devices) > 1 &&
		status.Devices[0].Product == status.Devices[1].Product &&
		status.Devices[0].PartitionMode == status.Devices[1].PartitionMode
	if hasPair && len(status.Blocks) == 0 {
		c.add(diagnosis{
			severity: Warning,
			check:    "version-skew",
			problem:  "The node reports no blocks, so its agent or the RBLNNode CRD is older than this plugin",
			fix:      "Upgrade the chart, with its CRDs.",
		}, name, "")
	}
}

func (c *checker) checkChips(node clusterinfo.Node) {
	var faulty, withheld []string
	outOfService := maintenance.Parse(node.RBLNNode.Spec.OutOfService)
	for _, device := range node.RBLNNode.Status.Devices {
		if !device.Healthy && outOfService.Covers(device) {
			withheld = append(withheld, device.Name+" (out of service, and "+device.Reason+")")
		} else if node.Faulty(device) {
			faulty = append(faulty, device.Name+" ("+device.Reason+")")
		} else if device.Healthy && device.Reason != "" {
			withheld = append(withheld, device.Name+" ("+device.Reason+")")
		}
	}
	name, conditions := subject("node", node.RBLNNode), node.RBLNNode.Status.Conditions
	ready := meta.IsStatusConditionTrue(conditions, v1alpha1.NodeReady)
	// If no chip works, as on a node without a driver, checkConditions reports the cause from the Ready condition.
	wholeNodeDown := !ready && len(faulty) == len(node.RBLNNode.Status.Devices)
	if len(faulty) > 0 && !wholeNodeDown {
		c.add(diagnosis{
			severity: Fault,
			check:    "faulty-npu",
			problem:  "NPUs are faulty, and get no new pods",
			fix: "A chip returns by itself once its fault ends. If it does not, read the node's dmesg, " +
				"then reset or replace the card. 'kubectl rbln status NODE' shows who holds it.",
		}, name, strings.Join(faulty, ", "))
	}
	if len(withheld) > 0 && ready {
		c.add(diagnosis{
			severity: Warning,
			check:    "withheld-npu",
			problem:  "NPUs are kept from new pods",
			fix:      "End what uses them, or take them off the Node's annotation with 'kubectl rbln return'.",
		}, name, strings.Join(withheld, ", "))
	}
}
