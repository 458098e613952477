package why

import (
	"fmt"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// checkWorkload refuses a node that serves VMs when the pod's limits are for containers, or the reverse. It also
// refuses a VM node that uses DRA when the pod has limits, and a VM node that uses the sandbox device plugin when the
// pod has a claim. For a claim on a DRA node, the selectors of the DeviceClass make this check instead.
func (e *nodeEvaluator) checkWorkload(node string, api v1alpha1.API) (result nodeResult, refused bool) {
	rblnNode := e.rblnNodes[node]
	if rblnNode == nil {
		return nodeResult{}, false
	}
	forVMs := rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough
	relabel := func(workload v1alpha1.Workload) string {
		return fmt.Sprintf("`kubectl label node %s rebellions.ai/npu.workload.config=%s --overwrite`", node, workload)
	}
	for _, l := range e.wanted.limits {
		switch sandbox := rbln.IsVMResource(string(l.name)); {
		case !rbln.HasPrefix(string(l.name)):
			continue
		case sandbox && !forVMs:
			result = refuse(wrongAPI, ResourceNotOffered,
				fmt.Sprintf("It asks for %s, which is for VMs, but node %s serves containers.", l.name, node),
				"Set vfioManager.enabled and sandboxDevicePlugin.enabled, and hand a node to VMs: "+
					relabel(v1alpha1.WorkloadVMPassthrough)+".")
		case !sandbox && forVMs:
			result = refuse(wrongAPI, ResourceNotOffered,
				fmt.Sprintf("It asks for %s, but node %s keeps its NPUs for VMs.", l.name, node),
				"Add a node for containers, or give this one back: "+relabel(v1alpha1.WorkloadContainer)+".")
		case sandbox && api == v1alpha1.APIDRA:
			return refuse(wrongAPI, LimitsNotMapped,
				fmt.Sprintf("It asks for %s, but node %s offers its NPUs to VMs through DRA.", l.name, node),
				"Give the VM a claim on the DeviceClass vfio-"+e.driver+", or set sandboxDevicePlugin.enabled=true."), true
		default:
			continue
		}
		result.shortfall = 1 // A node with the right workload counts as nearer, whatever its API.
		return result, true
	}
	if forVMs && api == v1alpha1.APIDevicePlugin && e.wanted.claims {
		result = refuse(wrongAPI, ClaimsNotServed,
			fmt.Sprintf("It has a claim, but node %s offers its NPUs to VMs through the sandbox device plugin.", node),
			"For a VM, name the node's resource as its host device, or set sandboxDevicePlugin.enabled=false. "+
				"For a container: "+relabel(v1alpha1.WorkloadContainer)+".")
		result.shortfall = 1
		return result, true
	}
	return nodeResult{}, false
}
