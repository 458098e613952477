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
	// unknown needs the agent to look.
	unknown presence = iota
	present
	// emptyScan means that the agent found none during the current boot.
	emptyScan
)

// presenceOf weighs the evidence, strongest first. The status is empty if the node has no RBLNNode.
func presenceOf(node *corev1.Node, status *v1alpha1.RBLNNodeStatus) presence {
	bootID, label := node.Status.NodeInfo.BootID, node.Labels[config.PresentLabel]
	switch {
	case len(status.Holders) > 0: // they cannot terminate without the agent
		return present
	case status.NPUs > 0, nfdFoundNPUs(node.Labels):
		return present
	case bootID != "" && status.BootID == bootID:
		return emptyScan
	case bootID != "" && label == "false" && node.Annotations[emptyBootAnnotation] == bootID:
		return emptyScan
	case label == "true": // set by hand, or by us before the RBLNNode was lost: only a scan overrules it
		return present
	default:
		return unknown
	}
}

// nfdFoundNPUs reads Node Feature Discovery's PCI labels. A missing label proves nothing, because it
// labels only the PCI classes in its configuration, and NVIDIA's operator leaves the NPUs' class out.
func nfdFoundNPUs(labels map[string]string) bool {
	for key, value := range labels {
		device, isPCI := strings.CutPrefix(key, nfdPCIPrefix)
		if !isPCI {
			continue
		}
		// NFD's configuration picks the fields, which come in the order class, vendor, device.
		device, isPresence := strings.CutSuffix(device, ".present")
		device = strings.TrimPrefix(device, "1200_")
		if isPresence && value == "true" && (device == "1eff" || strings.HasPrefix(device, "1eff_")) {
			return true
		}
	}
	return false
}

// AgentCanRun says whether the agent's DaemonSet reaches a node. Kubernetes' own taints for node
// conditions do not count: DaemonSets tolerate them, or they pass.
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
