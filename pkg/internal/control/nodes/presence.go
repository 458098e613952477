package nodes

import (
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	nfdPCIPrefix = "feature.node.kubernetes.io/pci-"
	// emptyBootAnnotation holds the boot during which the agent found no NPU. The Node has to
	// remember that, because its RBLNNode is deleted.
	emptyBootAnnotation = rbln.Prefix + "npu.empty-boot-id"
)

// presence is what is known about whether a node has NPUs.
type presence int

const (
	// unknown means that the agent has yet to scan the node.
	unknown presence = iota
	present
	// emptyScan means that the agent found no NPU during the current boot.
	emptyScan
)

// presenceOf weighs the evidence, strongest first. The status is empty if the node has no RBLNNode.
func presenceOf(node *corev1.Node, status *v1alpha1.RBLNNodeStatus) presence {
	bootID, label := node.Status.NodeInfo.BootID, node.Labels[config.PresentLabel]
	switch {
	case len(status.Holders) > 0: // The holders cannot terminate without the agent.
		return present
	case status.NPUs > 0, nfdFoundNPUs(node.Labels):
		return present
	case bootID != "" && status.BootID == bootID:
		return emptyScan
	case bootID != "" && label == "false" && node.Annotations[emptyBootAnnotation] == bootID:
		return emptyScan
	case label == "true":
		// The label was set by hand, or by the controller before the RBLNNode was lost. Only a scan overrules the label.
		return present
	default:
		return unknown
	}
}

// nfdFoundNPUs reads the PCI labels of Node Feature Discovery (NFD). A missing label proves nothing, because NFD labels
// only the PCI classes in its configuration, and NVIDIA's operator leaves the NPUs' class out.
func nfdFoundNPUs(labels map[string]string) bool {
	for key, value := range labels {
		device, isPCI := strings.CutPrefix(key, nfdPCIPrefix)
		if !isPCI {
			continue
		}
		// NFD's configuration picks the fields, which come in the order class, vendor, device.
		device, isPresence := strings.CutSuffix(device, ".present")
		device = strings.TrimPrefix(device, "1200_")
		isRebellions := device == "1eff" || strings.HasPrefix(device, "1eff_")
		if isPresence && value == "true" && isRebellions {
			return true
		}
	}
	return false
}

// AgentCanRun says whether the agent's DaemonSet reaches a node. Kubernetes' own taints for node conditions do not
// count, because DaemonSets tolerate such a taint or the taint is temporary.
func AgentCanRun(node *corev1.Node, tolerations []corev1.Toleration) bool {
	if os, known := node.Labels[corev1.LabelOSStable]; known && os != "linux" {
		return false
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule || strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			continue
		}
		if !schedulinghelper.TolerationsTolerateTaint(logr.Discard(), tolerations, &taint, true) {
			return false
		}
	}
	return true
}
