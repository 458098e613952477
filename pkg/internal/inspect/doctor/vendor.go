package doctor

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
)

func (c *checker) checkVendor() {
	for _, deployment := range c.Deployments {
		if clusterinfo.IsVendorsOperator(deployment) && ptr.Deref(deployment.Spec.Replicas, 1) > 0 {
			c.add(diagnosis{
				severity: Fault,
				check:    "vendor",
				problem:  "The vendor's operator is installed, and acts on the same resources and labels",
				fix:      "Take over from it by upgrading its release, or uninstall it while no pod holds an NPU.",
			}, subject("deployment", deployment), "")
		}
	}
	for _, set := range c.DaemonSets {
		pod := set.Spec.Template.Spec
		if !clusterinfo.IsVendorsPlugin(set) {
			continue
		}
		d := diagnosis{
			severity: Warning,
			check:    "vendor",
			problem:  "A plugin of the vendor's is installed, though not on the operator's nodes",
			fix:      "Remove it once no node needs it.",
		}
		selector := labels.SelectorFromSet(pod.NodeSelector)
		mayBeSelected := func(node clusterinfo.Node) bool {
			return node.KubeNode == nil || selector.Matches(labels.Set(node.KubeNode.Labels))
		}
		if set.Status.CurrentNumberScheduled > 0 && slices.ContainsFunc(c.Nodes, mayBeSelected) {
			d = diagnosis{
				severity: Fault,
				check:    "vendor",
				problem: "A plugin of the vendor's runs on the operator's nodes, " +
					"and knows nothing of the NPUs that the agent has handed out",
				fix: "Uninstall it, or give it a nodeSelector that matches none of the operator's nodes.",
			}
		}
		c.add(d, subject("daemonset", set), "")
	}
}
