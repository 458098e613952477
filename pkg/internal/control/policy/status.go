package policy

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/admission"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/refusal"
)

// Reasons of the Ready condition.
const (
	reasonReady       = "AllActiveWorkloadsReady"
	reasonProgressing = "WorkloadProgressing"
	reasonUncovered   = "WorkloadUncovered"
	reasonNoNodes     = "NoRBLNNodesDiscovered"
	reasonIgnored     = "PolicyIgnored"
	reasonInvalid     = "InvalidSpec"
	reasonApplyFailed = "ComponentApplyFailed"
	reasonAdmission   = "AdmissionNotReady"
)

const maxMessageLength = 2048

// observation is all that the active policy's status is made from.
type observation struct {
	namespace string
	// image is what this controller gives the agents, and wantedImage is what the chart has last asked for, if anything.
	image, wantedImage string
	// invalid says why the spec was not applied, and applyErr why applying it failed.
	invalid, applyErr error
	rules             config.Rules
	extendedName      extendedNameResult
	admission         admission.Status
	// agent is empty while the DaemonSet does not exist.
	agent *appsv1.DaemonSet
	// podRefusal says what keeps the DaemonSet from creating a pod, if anything does.
	podRefusal string
	// appliedGeneration is the DaemonSet's generation after this pass. The cache, which agent comes from, may be behind it.
	appliedGeneration int64
	// nodes counts the container nodes, and vms the VM nodes.
	nodes, vms nodeCounts
}

func activeStatus(policy *v1beta1.RBLNClusterPolicy, seen observation) v1beta1.RBLNClusterPolicyStatus {
	agent := agentStatus(seen, v1beta1.WorkloadContainer, seen.nodes)
	vmAgent := agentStatus(seen, v1beta1.WorkloadVMPassthrough, seen.vms)
	workloads := []v1beta1.WorkloadStatus{workloadStatus(agent, seen.nodes), workloadStatus(vmAgent, seen.vms)}
	reason, message := readiness(workloads)
	if seen.invalid != nil {
		reason, message = reasonInvalid, seen.invalid.Error()
	} else if seen.applyErr != nil {
		reason, message = reasonApplyFailed, seen.applyErr.Error()
	} else if seen.podRefusal != "" {
		reason, message = refusal.Reason, seen.podRefusal
	} else if reason == reasonReady && seen.admission.Problem != nil {
		reason, message = reasonAdmission, seen.admission.Problem.Error()
	}

	state := v1beta1.StateNotReady
	if reason == reasonReady {
		state = v1beta1.StateReady
	}
	status := newStatus(policy, state, reason, message)
	status.Namespace = seen.namespace
	status.Workloads = workloads
	status.Components = []v1beta1.ComponentStatus{agent}
	if config.ServesVMs(seen.rules.Spec) {
		status.Components = append(status.Components, vmAgent)
	}
	status.API = policy.Status.API
	reportAPI(&status, seen)
	reportWarnings(&status, policy)
	return status
}

func workloadStatus(agent v1beta1.ComponentStatus, nodes nodeCounts) v1beta1.WorkloadStatus {
	status := v1beta1.WorkloadStatus{Type: agent.WorkloadType, NodeCount: agent.Desired}
	switch {
	case agent.Desired == 0:
		status.State = v1beta1.WorkloadEmpty
	case nodes.apis[v1alpha1.APINone] == agent.Desired:
		status.State, status.Message = v1beta1.WorkloadUncovered, "no API offers the NPUs: "+nodes.noAPIReason
	case agent.State != v1beta1.StateReady:
		status.State, status.ComponentCount, status.Message = v1beta1.WorkloadProgressing, 1, agent.Message
	default:
		status.State, status.ComponentCount, status.ReadyCount = v1beta1.WorkloadReady, 1, 1
	}
	return status
}

// readiness gives the reason of the workload that is worst off. A workload without nodes does not count.
func readiness(workloads []v1beta1.WorkloadStatus) (reason, message string) {
	messages := map[v1beta1.WorkloadState][]string{}
	for _, workload := range workloads {
		messages[workload.State] = append(messages[workload.State], workload.Message)
	}
	of := func(state v1beta1.WorkloadState) string {
		return strings.Join(slices.Compact(messages[state]), "; for VMs, ")
	}
	switch {
	case messages[v1beta1.WorkloadUncovered] != nil:
		return reasonUncovered, of(v1beta1.WorkloadUncovered)
	case messages[v1beta1.WorkloadProgressing] != nil:
		return reasonProgressing, of(v1beta1.WorkloadProgressing)
	case messages[v1beta1.WorkloadReady] != nil:
		return reasonReady, "every NPU node is ready"
	default:
		return reasonNoNodes, "no node has an NPU; if NPU nodes are tainted, set podDefaults.tolerations; " +
			"skipped nodes and those outside agent.nodeSelector do not count"
	}
}

// agentStatus believes the nodes' reports only while the pods are up, since a dead agent's last report stays.
func agentStatus(seen observation, workload v1beta1.WorkloadType, nodes nodeCounts) v1beta1.ComponentStatus {
	pods := seen.agent.Status
	// If a node was tainted after its pod started, the DaemonSet counts that pod only as misscheduled.
	running := pods.NumberReady + pods.NumberMisscheduled
	// The DaemonSet does not tell whose pods are down, so such pods count against both workloads.
	down := max(0, seen.nodes.ready+seen.vms.ready-running)
	status := v1beta1.ComponentStatus{
		Name: rbln.Agent, Namespace: seen.namespace, WorkloadType: workload, State: v1beta1.StateNotReady,
		Desired: nodes.total(), Ready: max(0, nodes.ready-down),
	}
	switch {
	case nodes.waiting > 0:
		status.Message = fmt.Sprintf("waiting for %d of %d nodes: %s",
			nodes.waiting, status.Desired, strings.Join(nodes.examples, ", "))
		if int(nodes.waiting) > len(nodes.examples) {
			status.Message += " and more; see kubectl get rblnnodes"
		}
	case seen.wantedImage != "" && seen.wantedImage != seen.image:
		status.Message = fmt.Sprintf("waiting for a controller of the image %s to replace that of %s; see kubectl get pods -n %s",
			seen.wantedImage, seen.image, seen.namespace)
	case seen.agent.Generation == 0 || seen.agent.Generation < seen.appliedGeneration ||
		pods.ObservedGeneration < seen.agent.Generation ||
		pods.UpdatedNumberScheduled < pods.DesiredNumberScheduled:
		status.Message = "DaemonSet " + rbln.Agent + " is rolling out"
		if seen.agent.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			status.Message += ": its strategy is OnDelete, so delete its old pods"
		}
	case status.Ready < status.Desired:
		status.Message = fmt.Sprintf("%d of %d %s pods are ready; see kubectl get pods -n %s",
			status.Ready, status.Desired, rbln.Agent, seen.namespace)
	default:
		status.State = v1beta1.StateReady
	}
	return status
}

func ignoredStatus(policy, active *v1beta1.RBLNClusterPolicy) v1beta1.RBLNClusterPolicyStatus {
	return newStatus(policy, v1beta1.StateIgnored, reasonIgnored,
		"only the oldest policy is active: edit "+active.Name+" and delete this one")
}

func newStatus(policy *v1beta1.RBLNClusterPolicy, state v1beta1.State, reason, message string) v1beta1.RBLNClusterPolicyStatus {
	status := v1beta1.RBLNClusterPolicyStatus{
		State: state, ObservedGeneration: policy.Generation, Conditions: slices.Clone(policy.Status.Conditions),
	}
	meta.RemoveStatusCondition(&status.Conditions, v1beta1.PolicyHandedBack)
	ready := metav1.ConditionFalse
	if state == v1beta1.StateReady {
		ready = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: v1beta1.PolicyReady, Status: ready, ObservedGeneration: policy.Generation,
		Reason: reason, Message: prose.Shorten(message, maxMessageLength),
	})
	return status
}
