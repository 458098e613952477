package doctor

import (
	"cmp"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
)

// stuckAfter is the time in one upgrade state after which a node is reported. It is longer than any default time limit
// of an upgrade step.
const stuckAfter = time.Hour

// upgradeStartAnnotations are suffixes of Node annotations. One of these annotations holds the time at which the node
// entered its upgrade state.
var upgradeStartAnnotations = []string{
	"-state-start-time", "-wait-for-pod-completion-start-time", "-reboot-requested-at", "-reboot-post-start-time",
	"-validation-start-time",
}

func (c *checker) checkUpgrade(node clusterinfo.Node) {
	if node.KubeNode == nil {
		return
	}
	name := subject("node", node.RBLNNode)
	state := node.KubeNode.Labels[config.UpgradeStateLabel]
	annotations := node.KubeNode.Annotations
	message := cmp.Or(annotations[config.UpgradeMessageAnnotation], "no message")
	switch {
	case state == config.UpgradeFailed:
		c.add(diagnosis{
			severity: Fault,
			check:    "upgrade",
			problem:  "The driver upgrade has failed, and the node stays closed",
			fix: "Remove the cause, or set a driver version that works. To let other nodes go on, label this one " +
				config.UpgradePrefix + ".skip=true.",
		}, name, message)
	case state == config.UpgradeSkipped:
		c.add(diagnosis{
			severity: Warning,
			check:    "upgrade",
			problem:  "A pod blocks the driver upgrade, so the node serves on its old driver",
			fix:      "Let that pod be evicted, or wait for it to end. The upgrade then goes on by itself.",
		}, name, message)
	case config.Upgrading(node.KubeNode):
		for _, suffix := range upgradeStartAnnotations {
			since, err := strconv.ParseInt(annotations[config.UpgradePrefix+suffix], 10, 64)
			if age := c.now.Sub(time.Unix(since, 0)); err == nil && age > stuckAfter {
				c.add(diagnosis{
					severity: Warning,
					check:    "upgrade",
					problem:  "The driver upgrade has not moved for over an hour",
					fix:      "End what it waits for, or set a timeout in driver.upgradePolicy.",
				}, name, state+" for "+duration.HumanDuration(age)+": "+message)
				return
			}
		}
	}
}
