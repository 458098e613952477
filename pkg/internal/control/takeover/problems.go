package takeover

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/control/policy"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// problemsOn returns a line for the node if it blocks the takeover, and a line for each holder that blocks it.
func (planned plannedUpgrade) problemsOn(node *corev1.Node, held []kube.Holder, pods []corev1.Pod) (problems []string) {
	driverPods := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return pod.Namespace != planned.namespace || !isVendorsDriver(&pod)
	})
	if why := upgrading(node, driverPods); why != "" {
		problems = append(problems,
			fmt.Sprintf("node %s is in a driver upgrade (%s): let the vendor's operator finish it", node.Name, why))
	}
	if asksForFunctions(node) {
		problems = append(problems, fmt.Sprintf("node %s has the label %s=%s, and only the vendor's Device Config Manager can make "+
			"those virtual functions again after a reboot: set the label to pf, or have the host make them at boot and remove the label",
			node.Name, partitionLabel, node.Labels[partitionLabel]))
	}
	if why := planned.familyDriverProblem(node); why != "" {
		problems = append(problems, fmt.Sprintf("node %s %s", node.Name, why))
	}
	lost, replaced := planned.driverProblems(node, driverPods)
	if replaced != "" && len(held) == 0 { // Even without holders, an upgrade may drain or reboot the node.
		problems = append(problems, fmt.Sprintf("node %s would be upgraded at once %s", node.Name, replaced))
	} else if replaced != "" {
		replaced = "would be evicted " + replaced
	}
	shared := cmp.Or(planned.agentProblem(node, pods), lost, replaced)
	for _, holder := range held {
		why := ""
		for _, hold := range holder.Holds {
			why = cmp.Or(why, deviceProblem(node, hold), shared, planned.apiProblem(node, hold))
		}
		if why != "" {
			problems = append(problems, fmt.Sprintf("pod %s/%s on %s %s", holder.Pod.Namespace, holder.Pod.Name, node.Name, why))
		}
	}
	return problems
}

// upgrading returns the labels that show an upgrade, which has cordoned the node or taken its components away.
func upgrading(node *corev1.Node, driverPods []corev1.Pod) string {
	if config.Upgrading(node) {
		return config.UpgradeStateLabel + "=" + node.Labels[config.UpgradeStateLabel]
	}
	// No driver-manager is at work while the driver pod is ready. Any paused label is then the leftover of a
	// driver-manager that was killed.
	if !slices.ContainsFunc(driverPods, func(pod corev1.Pod) bool { return !podinfo.Ready(&pod) }) {
		return ""
	}
	paused := maps.Clone(node.Labels)
	maps.DeleteFunc(paused, func(key, value string) bool {
		return !strings.HasPrefix(key, rbln.DeployPrefix) || value != config.Paused
	})
	return labels.Set(paused).String()
}

func (planned plannedUpgrade) agentProblem(node *corev1.Node, pods []corev1.Pod) string {
	switch {
	case node.Labels[config.SkipLabel] == "true":
		return "would have no agent: the node has the label " + config.SkipLabel + "=true"
	case !config.InScope(planned.rules.Spec, node):
		return "would have no agent: the node does not match agent.nodeSelector or a component's affinity"
	case !nodes.AgentCanRun(node, config.AgentTolerations(planned.rules.Spec)):
		return "would have no agent: add the node's taints to podDefaults.tolerations"
	case planned.rules.Workload(node) != v1alpha1.WorkloadContainer:
		return "is on a node that would serve virtual machines: keep workloadType as it is"
	}
	if err := policy.AgentFitsOnNode(planned.rules.Spec, node, pods); err != nil {
		return "could be preempted, because " + err.Error()
	}
	return ""
}

// driverProblems says why the node would lose its driver pod, or why that pod would be replaced.
func (planned plannedUpgrade) driverProblems(node *corev1.Node, driverPods []corev1.Pod) (lost, replaced string) {
	upgrades := planned.rules.Spec.Driver.UpgradePolicy
	for i := range driverPods {
		pod := &driverPods[i]
		switch stays, current := predictAdoption(node, pod, planned.drivers); {
		case pod.DeletionTimestamp != nil:
		case !stays:
			lost = fmt.Sprintf("would lose driver pod %s: keep driver.enabled, the instances and their selectors as they are",
				pod.Name)
		case !current && upgrades != nil && upgrades.AutoUpgrade:
			replaced = fmt.Sprintf("to replace the driver %s: keep that in driver.image or in the node's instance, "+
				"or turn driver.upgradePolicy.autoUpgrade off", pod.Spec.Containers[0].Image)
		}
	}
	return lost, replaced
}

// partitionLabel is how the vendor is asked for virtual functions.
const partitionLabel = "rebellions.ai/npu.partition"

func asksForFunctions(node *corev1.Node) bool {
	return strings.HasPrefix(strings.ToLower(node.Labels[partitionLabel]), "vf")
}

var wholeChip = regexp.MustCompile(`^rbln\d+$`)

// deviceProblem returns a problem for a hold that is not of whole chips in a container, because the agent can adopt
// nothing else.
func deviceProblem(node *corev1.Node, hold kube.Hold) string {
	const why = "holds %s: a VFIO device or a virtual function cannot be taken over while it is in use"
	for _, device := range slices.Concat(hold.Devices, hold.AdminDevices) {
		if !wholeChip.MatchString(device) {
			return fmt.Sprintf(why, device)
		}
	}
	mayBeNoWholeChip := asksForFunctions(node) || !rbln.IsChipResource(hold.Name)
	if hold.ByPlugin && mayBeNoWholeChip {
		return fmt.Sprintf(why, hold.Name)
	}
	return ""
}

func (planned plannedUpgrade) apiProblem(node *corev1.Node, hold kube.Hold) string {
	spec, used := planned.rules.Spec, v1alpha1.APIDRA
	if hold.ByPlugin {
		used = v1alpha1.APIDevicePlugin
	}
	generic := ptr.Deref(spec.DevicePlugin.UseGenericResourceName, true)
	switch choice := planned.rules.ForNode(node, ""); {
	case choice.API != used:
		return fmt.Sprintf("uses the API %s, and the node would get %s (%s): change the API after the takeover",
			used, choice.API, choice.Reason)
	case used == v1alpha1.APIDRA && spec.DRAKubeletPlugin.DriverName != planned.draDriver:
		return fmt.Sprintf("has a claim of the driver %s: keep that in draKubeletPlugin.driverName", planned.draDriver)
	case used == v1alpha1.APIDevicePlugin && generic != (hold.Name == rbln.Resource):
		return fmt.Sprintf("holds %s, which is not offered with devicePlugin.useGenericResourceName=%t", hold.Name, generic)
	}
	return ""
}
