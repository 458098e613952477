package policy

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// extendedNameResult is what became of extendedResourceName on the DeviceClass.
type extendedNameResult int

const (
	extendedNameUnknown extendedNameResult = iota
	// extendedNameOmitted means that no node uses DRA, so the field was not sent.
	extendedNameOmitted
	extendedNameStored
	extendedNameDropped
)

// usesDRA says whether any container node is given DRA. While the cluster has no container node, it says whether the
// first such node will be.
func (o observation) usesDRA() bool {
	if o.nodes.apis[v1alpha1.APIDRA] > 0 {
		return true
	}
	return o.nodes.total() == 0 && o.rules.ContainersUseDRA()
}

// reportAPI adds the choice of API to a status. While no choice can be made, the last report stands, as the nodes' APIs
// do.
func reportAPI(status *v1beta1.RBLNClusterPolicyStatus, seen observation) {
	if seen.invalid != nil {
		return
	}
	choice := seen.rules.Default()
	if choice.API == "" {
		return
	}
	status.API = v1beta1.APIStatus{Default: string(choice.API), Reason: choice.Reason, Recorded: string(seen.rules.Recorded.API)}

	apis, unmet := map[v1alpha1.API]int32{}, slices.Concat(seen.nodes.unmet, seen.vms.unmet)
	for _, api := range []v1alpha1.API{v1alpha1.APIDRA, v1alpha1.APIDevicePlugin, v1alpha1.APINone} {
		apis[api] = seen.nodes.apis[api] + seen.vms.apis[api]
	}
	message := fmt.Sprintf("nodes: %d dra, %d device-plugin, %d none",
		apis[v1alpha1.APIDRA], apis[v1alpha1.APIDevicePlugin], apis[v1alpha1.APINone])
	if asked, recorded := seen.rules.Asked().API, seen.rules.Recorded.API; asked != "" && recorded != "" && asked != recorded {
		message += fmt.Sprintf("; unsetting the enabled values returns unlabelled nodes to the recorded choice, %s", recorded)
	}
	switch {
	case len(unmet) > 0:
		setCondition(status, v1beta1.PolicyAPIAsRequested, false, "RequestNotMet",
			strings.Join(unmet, ", ")+"; kubectl get rblnnodes -o wide shows every node")
	case choice.Code == v1alpha1.APIReasonUnmet:
		setCondition(status, v1beta1.PolicyAPIAsRequested, false, "RequestNotMet", choice.Reason)
	default:
		setCondition(status, v1beta1.PolicyAPIAsRequested, true, "RequestsMet", message)
	}

	switch {
	case !seen.rules.Capabilities.DRA:
		setCondition(status, v1beta1.PolicyDRAAvailable, false, "NotServed",
			"the cluster does not serve resource.k8s.io/v1, which needs Kubernetes 1.34 or later")
	case choice.API == v1alpha1.APIDRA && apis[v1alpha1.APIDevicePlugin] == 0:
		setCondition(status, v1beta1.PolicyDRAAvailable, true, "InUse", "nodes offer their NPUs through DRA")
	default:
		setCondition(status, v1beta1.PolicyDRAAvailable, true, "Available",
			"DRA is available on nodes with kubelet 1.34 or later. To move one, label it "+config.APILabel+
				"=dra; to move all unlabelled ones, set draKubeletPlugin.enabled=true and unset devicePlugin.enabled. "+
				"A node offers no NPU until its NPU pods have ended")
	}

	switch {
	case seen.extendedName == extendedNameOmitted || !seen.rules.Capabilities.DRA:
		meta.RemoveStatusCondition(&status.Conditions, v1beta1.PolicyLimitsThroughDRA)
	case seen.admission.ConvertsLimits:
		setCondition(status, v1beta1.PolicyLimitsThroughDRA, true, "ConvertedToClaims",
			"pods with NPUs in their limits get claims for aligned blocks")
	case seen.admission.Problem != nil:
		setCondition(status, v1beta1.PolicyLimitsThroughDRA, false, reasonAdmission, seen.admission.Problem.Error())
	case seen.extendedName == extendedNameDropped:
		setCondition(status, v1beta1.PolicyLimitsThroughDRA, false, "ExtendedResourceNameDropped", "pods with limits: "+rbln.Resource+
			" will not run on nodes that use DRA, because the API server dropped extendedResourceName from the DeviceClass. "+
			"Set admissionWebhook.enabled=true, use a ResourceClaim, "+
			"turn on the feature gate DRAExtendedResource (API server, scheduler, controller manager and kubelets), "+
			"set devicePlugin.enabled=true, "+
			"or label some nodes "+config.APILabel+"=device-plugin")
	case seen.extendedName == extendedNameStored:
		setCondition(status, v1beta1.PolicyLimitsThroughDRA, true, "ExtendedResourceNameStored",
			"the DeviceClass serves limits: "+rbln.Resource+
				", provided that the scheduler and the kubelets have the feature gate DRAExtendedResource on too")
	}
}
