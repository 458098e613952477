package why

import (
	"fmt"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// otherWorkload refuses a node on which containers and VMs, or the two routes to a VM, are at odds with
// what the pod asks for. Where DRA serves it, the classes' selectors tell.
func (j *nodeEvaluator) otherWorkload(node string, api v1alpha1.API) (v nodeResult, refused bool) {
	rblnNode := j.rblnNodes[node]
	if rblnNode == nil {
		return nodeResult{}, false
	}
	forVMs := rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough
	relabel := func(workload v1alpha1.Workload) string {
		return fmt.Sprintf("`kubectl label node %s rebellions.ai/npu.workload.config=%s --overwrite`", node, workload)
	}
	for _, l := range j.wanted.limits {
		switch sandbox := rbln.IsVMResource(string(l.name)); {
		case !rbln.HasPrefix(string(l.name)):
			continue
		case sandbox && !forVMs:
			v = refuse(wrongAPI, ResourceNotOffered, fmt.Sprintf("It asks for %s, which is for VMs, but node %s serves containers.", l.name, node),
				"Set vfioManager.enabled and sandboxDevicePlugin.enabled, and hand a node to VMs: "+relabel(v1alpha1.WorkloadVMPassthrough)+".")
		case !sandbox && forVMs:
			v = refuse(wrongAPI, ResourceNotOffered, fmt.Sprintf("It asks for %s, but node %s keeps its NPUs for VMs.", l.name, node),
				"Add a node for containers, or give this one back: "+relabel(v1alpha1.WorkloadContainer)+".")
		case sandbox && api == v1alpha1.APIDRA:
			return refuse(wrongAPI, LimitsNotMapped, fmt.Sprintf("It asks for %s, but node %s offers its NPUs to VMs through DRA.", l.name, node),
				"Give the VM a claim on the DeviceClass vfio-"+j.driver+", or set sandboxDevicePlugin.enabled=true."), true
		default:
			continue
		}
		v.short = 1 // a node of the right workload is nearer, whatever its API
		return v, true
	}
	if forVMs && api == v1alpha1.APIDevicePlugin && j.wanted.claims {
		v = refuse(wrongAPI, ClaimsNotServed, fmt.Sprintf("It has a claim, but node %s offers its NPUs to VMs through the sandbox device plugin.", node),
			"For a VM, name the node's resource as its host device, or set sandboxDevicePlugin.enabled=false. For a container: "+relabel(v1alpha1.WorkloadContainer)+".")
		v.short = 1
		return v, true
	}
	return nodeResult{}, false
}
