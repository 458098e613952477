package nodes

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// components maps the parts of the agent, by the vendor's names in the deploy labels, to the workload that has each
// part. An empty workload means that both workloads have the part.
var components = map[string]v1alpha1.Workload{
	"dra-kubelet-plugin":    "",
	"device-plugin":         v1alpha1.WorkloadContainer,
	"container-toolkit":     v1alpha1.WorkloadContainer,
	"npu-feature-discovery": v1alpha1.WorkloadContainer,
	"operator-validator":    v1alpha1.WorkloadContainer,
	"metrics-exporter":      v1alpha1.WorkloadContainer,
	"vfio-manager":          v1alpha1.WorkloadVMPassthrough,
	"sandbox-device-plugin": v1alpha1.WorkloadVMPassthrough,
}

// applyDeployLabels applies the deploy labels and the agent's scope to a node's labels and spec. It reports whether the
// node is to be without an RBLNNode, because the agent is neither wanted nor needed. rblnNode is empty if the node has
// no RBLNNode.
func applyDeployLabels(
	policy *v1beta1.RBLNClusterPolicySpec, node *corev1.Node, rblnNode *v1alpha1.RBLNNode,
	found presence, labels map[string]string, spec *v1alpha1.RBLNNodeSpec,
) (left bool) {
	wanted := config.InScope(policy, node)
	workload := config.Rules{Spec: policy}.Workload(node)
	for component, only := range components {
		key := rbln.DeployPrefix + component
		// Only these values are an operator's. Any other value is the user's, and stays.
		if have, set := node.Labels[key]; !set || have == "true" || have == config.Paused {
			fitsWorkload := only == "" || only == workload
			labels[key] = trueIf(found == present && wanted && fitsWorkload)
		}
	}
	labels[rbln.DeployPrefix+"rbln-daemon"] = ""

	spec.KeepRuntime = !config.Deployed(node, "container-toolkit")
	spec.NoMetrics = !config.Deployed(node, "metrics-exporter")
	// The count and the family stay, since driver pools need them.
	if !ptr.Deref(policy.NPUFeatureDiscovery.Enabled, true) || !config.Deployed(node, "npu-feature-discovery") {
		for _, key := range []string{config.ProductLabel, fullLabel, majorLabel, minorLabel, patchLabel, revisionLabel} {
			labels[key] = ""
		}
	}

	// No reconciler runs during a hand-back, so this hand-back was called off.
	if spec.WithdrawalCode == v1alpha1.WithdrawalHandBack {
		spec.SetWithdrawal(v1alpha1.WithdrawalNone)
	}
	kube.SyncWithdrawal(spec, v1alpha1.WithdrawalOutOfScope, !wanted)

	agentSeen := node.Labels[config.AgentLabel] == "true" || rblnNode.Status.NPUs > 0
	agentStarted := rblnNode.UID != "" && agentSeen
	hasAgent := agentStarted || len(rblnNode.Status.Holders) > 0
	stillNeeded := hasAgent && !withdrawn(rblnNode)
	stays := wanted || stillNeeded
	labels[config.AgentLabel] = trueIf(found == present && stays)
	return !stays
}

func withdrawn(rblnNode *v1alpha1.RBLNNode) bool {
	return rblnNode.Spec.Withdrawal != "" && rblnNode.Status.ObservedGeneration == rblnNode.Generation &&
		len(rblnNode.Status.Holders) == 0 &&
		meta.IsStatusConditionTrue(rblnNode.Status.Conditions, v1alpha1.NodeWithdrawn)
}

func trueIf(holds bool) string {
	if holds {
		return "true"
	}
	return ""
}
