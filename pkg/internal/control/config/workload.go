package config

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// WorkloadLabel overrides the policy's workloadType on one node.
const WorkloadLabel = "rebellions.ai/npu.workload.config"

// hasVFIOManager says whether vfioManager is enabled. The CRD defaults enabled to true in a block that is present, so nil
// means that the whole block is left out.
func hasVFIOManager(spec *v1beta1.RBLNClusterPolicySpec) bool {
	return ptr.Deref(spec.VFIOManager.Enabled, false)
}

// bindsVFIO says whether the agent binds the NPUs of VM nodes to vfio-pci. The vendor has had two components for that job.
func bindsVFIO(spec *v1beta1.RBLNClusterPolicySpec) bool {
	return hasVFIOManager(spec) || spec.DeviceConfigManager.Enabled
}

// HasSandboxPlugin says whether VM nodes are to use the sandbox device plugin.
func HasSandboxPlugin(spec *v1beta1.RBLNClusterPolicySpec) bool {
	return ptr.Deref(spec.SandboxDevicePlugin.Enabled, false)
}

// ServesVMs says whether any of the components for VM nodes is enabled.
func ServesVMs(spec *v1beta1.RBLNClusterPolicySpec) bool {
	return bindsVFIO(spec) || HasSandboxPlugin(spec)
}

// Workload returns what a node's NPUs are to be used by. A label that names no workload is ignored.
func (r Rules) Workload(node *corev1.Node) v1alpha1.Workload {
	switch label := v1alpha1.Workload(strings.ToLower(node.Labels[WorkloadLabel])); {
	case label == v1alpha1.WorkloadContainer, label == v1alpha1.WorkloadVMPassthrough:
		return label
	case r.Spec.WorkloadType == v1beta1.WorkloadVMPassthrough:
		return v1alpha1.WorkloadVMPassthrough
	default:
		return v1alpha1.WorkloadContainer
	}
}

// KeepBinding says whether a node's agent must leave its NPUs bound as they are. before is the value in the node's
// current spec.
func (r Rules) KeepBinding(node *corev1.Node, before bool) bool {
	switch {
	case !Deployed(node, "vfio-manager"), !Deployed(node, "device-config-manager"):
		return true
	case bindsVFIO(r.Spec):
		return false
	default:
		// One edit can end both the workload and vfioManager, and the agent must still return the NPUs that it bound to
		// VFIO.
		return before || r.Workload(node) == v1alpha1.WorkloadVMPassthrough
	}
}

// ContainersUseDRA says whether a new container node with a current kubelet would offer its NPUs through DRA.
func (r Rules) ContainersUseDRA() bool { return r.choose(&corev1.Node{}, "").API == v1alpha1.APIDRA }

// VMsUseDRA says whether a new VM node with a current kubelet would offer its NPUs through DRA.
func (r Rules) VMsUseDRA() bool { return r.forVMs(&corev1.Node{}, "").API == v1alpha1.APIDRA }

func (r Rules) forVMs(node *corev1.Node, current v1alpha1.API) Choice {
	sandbox := HasSandboxPlugin(r.Spec)
	if sandbox && Deployed(node, "sandbox-device-plugin") {
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "sandboxDevicePlugin.enabled is true"}
	}
	problem := "none of vfioManager, deviceConfigManager and sandboxDevicePlugin is enabled"
	if bindsVFIO(r.Spec) {
		choice := r.choose(node, current)
		switch {
		case choice.API == v1alpha1.APIDRA && !Deployed(node, "dra-kubelet-plugin"):
			return turnedOff(node, "dra-kubelet-plugin")
		case choice.API == v1alpha1.APIDRA, choice.API == "":
			return choice
		}
		problem = "set sandboxDevicePlugin.enabled=true, since the node does not use DRA (" + choice.Reason + ")"
	}
	if sandbox {
		return turnedOff(node, "sandbox-device-plugin")
	}
	return unmet(v1alpha1.APINone, "the workload vm-passthrough: "+problem)
}

// validateWorkload is the vendor's rule, except that DRA may stand in for the sandbox device plugin.
func validateWorkload(spec *v1beta1.RBLNClusterPolicySpec) error {
	asked := Rules{Spec: spec}.Asked().API
	switch {
	case spec.WorkloadType != v1beta1.WorkloadVMPassthrough:
		return nil
	case !bindsVFIO(spec):
		return errors.New("workloadType vm-passthrough needs vfioManager.enabled=true or deviceConfigManager.enabled=true")
	case !HasSandboxPlugin(spec) && asked != "" && asked != v1alpha1.APIDRA:
		return errors.New("workloadType vm-passthrough needs sandboxDevicePlugin.enabled=true, or DRA: " +
			"set draKubeletPlugin.enabled=true and unset devicePlugin.enabled")
	default:
		return nil
	}
}
