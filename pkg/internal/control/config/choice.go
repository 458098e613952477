package config

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// APILabel asks for an API on one node.
	APILabel = "rebellions.ai/npu.api"
	// KeptAnnotation marks a node that got the device plugin only because it could not have DRA, so that an upgrade of
	// Kubernetes does not change the node's API. The annotation is on the Node, which outlasts the RBLNNode.
	KeptAnnotation = "rebellions.ai/npu.kept-api"

	noDRA = "the cluster does not serve resource.k8s.io/v1"
)

// Choice is an API and the reason for it. The zero value means that no choice can be made yet.
type Choice struct {
	API    v1alpha1.API
	Reason string
	// Code is empty if the node has the API that was asked for.
	Code v1alpha1.APIReasonCode
}

// unmet returns the choice of a node that gets api because it cannot have what was asked for.
func unmet(api v1alpha1.API, problem string) Choice {
	return Choice{API: api, Reason: v1alpha1.APIReasonUnmet.Prefix() + problem, Code: v1alpha1.APIReasonUnmet}
}

// Rules hold all that decides a node's API, apart from the node.
type Rules struct {
	// Spec has passed Validate.
	Spec         *v1beta1.RBLNClusterPolicySpec
	Capabilities Capabilities
	Recorded     Choice
}

// Asked returns what devicePlugin.enabled and draKubeletPlugin.enabled ask for, whether or not the cluster can do it.
func (r Rules) Asked() Choice {
	plugin, dra := r.Spec.DevicePlugin.Enabled, r.Spec.DRAKubeletPlugin.Enabled
	switch {
	case ptr.Deref(plugin, false):
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "devicePlugin.enabled is true"}
	case ptr.Deref(dra, false):
		return Choice{API: v1alpha1.APIDRA, Reason: "draKubeletPlugin.enabled is true"}
	case plugin != nil && dra != nil:
		return Choice{API: v1alpha1.APINone, Reason: "devicePlugin.enabled and draKubeletPlugin.enabled are both false"}
	case plugin != nil:
		return Choice{API: v1alpha1.APIDRA, Reason: "devicePlugin.enabled is false"}
	case dra != nil:
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "draKubeletPlugin.enabled is false"}
	case r.Spec.DevicePlugin.ImageSpec != v1beta1.ImageSpec{}:
		// The chart never renders an image here, so the policy was written for the vendor's CRD, where enabled defaults
		// to true.
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "the policy names the vendor's device plugin image"}
	default:
		return Choice{}
	}
}

// Default returns the API of a new node that has no label and a current kubelet.
func (r Rules) Default() Choice { return r.ForNode(&corev1.Node{}, "") }

// ForNode returns the API of a node whose RBLNNode now asks for current, which is empty on a new node.
func (r Rules) ForNode(node *corev1.Node, current v1alpha1.API) Choice {
	if r.Workload(node) == v1alpha1.WorkloadVMPassthrough {
		return r.forVMs(node, current)
	}
	choice := r.choose(node, current)
	component := "device-plugin"
	if choice.API == v1alpha1.APIDRA {
		component = "dra-kubelet-plugin"
	}
	if serves(choice.API) && !Deployed(node, component) {
		return turnedOff(node, component)
	}
	return choice
}

func turnedOff(node *corev1.Node, component string) Choice {
	label := rbln.DeployPrefix + component
	reason := v1alpha1.APIReasonTurnedOff.Prefix() + label + "=" + node.Labels[label]
	return Choice{API: v1alpha1.APINone, Reason: reason, Code: v1alpha1.APIReasonTurnedOff}
}

func (r Rules) choose(node *corev1.Node, current v1alpha1.API) Choice {
	label, obstacle := node.Labels[APILabel], ""
	if oldKubelet(node) {
		obstacle = "its kubelet is older than 1.34"
		if current == v1alpha1.APIDRA {
			current = "" // An old kubelet cannot keep DRA.
		}
	} else if !r.Capabilities.DRA {
		obstacle = noDRA
	}

	problem := "its value must be dra or device-plugin"
	switch api := ParseAPI(label); {
	case label == "":
		return r.unlabelled(node, current, obstacle)
	case api == v1alpha1.APIDevicePlugin, api == v1alpha1.APIDRA && obstacle == "":
		return Choice{API: api, Reason: fmt.Sprintf("the node has the label %s=%s", APILabel, label)}
	case api == v1alpha1.APIDRA:
		problem = obstacle
	}
	problem = fmt.Sprintf("the label %s=%s: %s", APILabel, label, problem)
	if serves(current) {
		// Falling back on the other rules could drain the node for a typing mistake.
		return unmet(current, problem)
	}
	choice := r.unlabelled(node, current, obstacle)
	if choice.API == "" {
		return Choice{}
	}
	return unmet(choice.API, problem)
}

// unlabelled chooses the API of a node without APILabel: first from the enabled values, then from the recorded choice.
// obstacle, if set, says why the node cannot have DRA.
func (r Rules) unlabelled(node *corev1.Node, current v1alpha1.API, obstacle string) Choice {
	wanted := r.Asked()
	asked := wanted.API != ""
	if !asked {
		if r.Recorded.API == "" {
			return Choice{}
		}
		wanted = Choice{API: r.Recorded.API, Reason: "the cluster's recorded choice: " + r.Recorded.Reason}
	}
	switch {
	case wanted.API != v1alpha1.APIDRA:
		return wanted
	case obstacle != "" && current == v1alpha1.APIDRA:
		// One API server that answers wrongly during an upgrade must not drain every node.
		return unmet(current, "the choice of DRA: "+obstacle)
	case obstacle != "" && !ptr.Deref(r.Spec.DevicePlugin.Enabled, true):
		return unmet(v1alpha1.APINone, "the choice of DRA: "+obstacle+", and devicePlugin.enabled is false")
	case obstacle != "" && asked:
		return unmet(v1alpha1.APIDevicePlugin, "draKubeletPlugin.enabled=true: "+obstacle)
	case obstacle != "":
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: obstacle}
	case !asked && kept(node):
		reason := "kept from before the node could use DRA; to move it, label it " + APILabel + "=dra"
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: reason}
	default:
		return wanted
	}
}

// Kept returns the value of KeptAnnotation for a node that is given api. Empty means none.
func (r Rules) Kept(node *corev1.Node, api v1alpha1.API) string {
	cannotHaveDRA := oldKubelet(node) || !r.Capabilities.DRA
	forced := api == v1alpha1.APIDevicePlugin && r.Recorded.API == v1alpha1.APIDRA && cannotHaveDRA
	stillKept := kept(node) && api != v1alpha1.APIDRA
	if forced || stillKept {
		return string(v1alpha1.APIDevicePlugin)
	}
	return ""
}

func kept(node *corev1.Node) bool {
	return node.Annotations[KeptAnnotation] == string(v1alpha1.APIDevicePlugin)
}

// oldKubelet reports whether a node's kubelet is too old for DRA. It has to go by the version, since a kubelet tells
// nothing else about its DRA support.
func oldKubelet(node *corev1.Node) bool {
	kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	return err == nil && kubelet.LessThan(version.MajorMinor(1, 34))
}

func serves(api v1alpha1.API) bool { return api == v1alpha1.APIDRA || api == v1alpha1.APIDevicePlugin }

// ParseAPI returns dra, device-plugin or nothing.
func ParseAPI(text string) v1alpha1.API {
	if api := v1alpha1.API(strings.ToLower(strings.TrimSpace(text))); serves(api) {
		return api
	}
	return ""
}

// Capabilities is what discovery says about the API server.
type Capabilities struct {
	// DRA says that resource.k8s.io/v1 is served.
	DRA bool
}
