package doctor

import (
	"fmt"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/rbln"
)

var crds = []survey.Resource{survey.Reports, survey.Policies, survey.Drivers}

// checkReads reports the lists that failed, and whether there is an installation to look at.
func (e *checker) checkReads() bool {
	if !slices.ContainsFunc(crds, func(crd survey.Resource) bool { return !kube.Absent(e.Unread[crd]) }) {
		e.add(diagnosis{Fault, "crds", "rbln-npu-operator is not installed in this cluster",
			"Check 'kubectl config current-context', or install the chart."}, "", "")
		return false
	}
	for resource, err := range e.Unread {
		switch {
		case kube.Absent(err) && slices.Contains(crds, resource):
			e.add(diagnosis{Fault, "crds", "A CustomResourceDefinition is missing",
				"Apply the chart's: helm show crds CHART | kubectl apply --server-side --force-conflicts -f -"}, "crd/"+string(resource)+".rebellions.ai", "")
		case kube.Absent(err):
			if resource == survey.Classes && e.usesDRA() {
				e.add(diagnosis{Fault, "device-class", "Nodes use DRA, but the cluster does not serve resource.k8s.io/v1",
					"Turn the API back on, or set devicePlugin.enabled=true."}, "", "")
			}
		case apierrors.IsForbidden(err) && resource != survey.Reports:
			e.add(diagnosis{Warning, "access", "Some checks were skipped, because you may not list these in all namespaces",
				"Run this as a cluster administrator, or ask for the right to list them."}, string(resource), "")
		default:
			e.add(diagnosis{Fault, "access", "The cluster could not be checked, because these could not be listed",
				"Check your connection and your right to list them, and try again."}, string(resource), err.Error())
		}
	}
	return true
}

func (e *checker) usesDRA() bool {
	return slices.ContainsFunc(e.Nodes, func(node survey.Node) bool { return node.Report.Spec.API == v1alpha1.APIDRA })
}

func subject(kind string, object metav1.Object) string {
	return path.Join(kind, object.GetNamespace(), object.GetName())
}

func (e *checker) checkController(pluginVersion string) {
	controllers := slices.DeleteFunc(slices.Clone(e.Deployments), func(d *appsv1.Deployment) bool { return !survey.IsController(d) })
	if len(controllers) == 0 && e.Knows(survey.Deployments) {
		e.add(diagnosis{Fault, "controller", "The controller's Deployment is missing", "Install the chart, or restore it with helm upgrade."}, "", "")
	}
	for _, controller := range controllers {
		e.namespace = controller.Namespace
		name, wanted, available := subject("deployment", controller), ptr.Deref(controller.Spec.Replicas, 1), controller.Status.AvailableReplicas
		detail := fmt.Sprintf("%d of %d replicas are available", available, wanted)
		fix := "See why: kubectl describe pods -n " + e.namespace + " -l control-plane=controller-manager"
		switch {
		case len(controllers) > 1:
			e.add(diagnosis{Fault, "controller", "More than one controller is installed", "Keep one release of the chart."}, name, "")
		case wanted == 0:
			e.add(diagnosis{Fault, "controller", "The controller is scaled to zero", "Set operator.replicas to 1 or more with helm upgrade."}, name, "")
		case available == 0:
			e.add(diagnosis{Fault, "controller", "The controller is not running", fix}, name, detail)
		case available < wanted || controller.Status.Replicas > controller.Status.UpdatedReplicas:
			e.add(diagnosis{Warning, "controller", "The controller lacks a replica, or has not finished its rollout", fix}, name, detail)
		}
	}
	if len(controllers) != 1 {
		return
	}
	_, tag := survey.SplitImage(controllers[0].Spec.Template.Spec.Containers[0].Image)
	installed, installedErr := version.ParseSemantic(tag)
	plugin, pluginErr := version.ParseSemantic(pluginVersion)
	if installedErr == nil && pluginErr == nil && (installed.Major() != plugin.Major() || installed.Minor() != plugin.Minor()) {
		e.add(diagnosis{Warning, "version-skew", "This plugin is " + pluginVersion + " and the operator is " + tag, "Install kubectl-rbln " + tag + "."}, "", "")
	}
}

func (e *checker) checkPolicies() {
	if e.Policy == nil {
		if e.Knows(survey.Policies) {
			e.add(diagnosis{Fault, "policy", "There is no RBLNClusterPolicy, so no agent runs", "Restore it with helm upgrade."}, "", "")
		}
		return
	}
	name := subject("rblnclusterpolicy", e.Policy)
	for _, policy := range e.Policies {
		if policy.Name != e.Policy.Name {
			e.add(diagnosis{Warning, "policy", "Only the oldest policy is active, and these are ignored", "Edit " + name + ", and delete the others."},
				subject("rblnclusterpolicy", policy), "")
		}
	}
	if e.Policy.Status.ObservedGeneration < e.Policy.Generation {
		e.add(diagnosis{Warning, "policy", "The controller has not acted on the policy's latest change", "If this lasts, " + e.controllerLog()}, name, "")
	}
	for _, condition := range e.Policy.Status.Conditions {
		d := diagnosis{Warning, "policy", "The policy's condition " + condition.Type + " is False", "Change the values or labels that the message names."}
		switch {
		case condition.Type == v1beta1.PolicyEvictionPaused:
			d = diagnosis{Fault, "policy", "Eviction from dead NPUs is paused", "Repair the NPUs, and it resumes by itself."}
		// The checks of the agents and the nodes say more than WorkloadProgressing does.
		case condition.Status != metav1.ConditionFalse, condition.Type == v1beta1.PolicyDRAAvailable, condition.Reason == "WorkloadProgressing":
			continue
		case condition.Type == v1beta1.PolicyAgentsConfined:
			d.fix = "On Kubernetes 1.30 or later, set admissionPolicy.enabled=true."
		case condition.Reason == "AdmissionNotReady":
			d = diagnosis{Fault, "admission", "The admission webhooks do not work, so pods that ask with limits are refused or get no claim",
				"Follow the message, and " + e.controllerLog()}
			if len(e.found[d]) > 0 {
				continue // Two conditions can have this reason.
			}
		case condition.Type == v1beta1.PolicyLimitsThroughDRA:
			d.problem = "Pods that ask with limits cannot run on DRA nodes"
			d.fix = "None if pods use claims. Otherwise set admissionWebhook.enabled=true, turn on the gate DRAExtendedResource, or label nodes rebellions.ai/npu.api=device-plugin."
			condition.Message = "the API server drops extendedResourceName from the DeviceClass"
		case condition.Type == v1beta1.PolicyReady && condition.Reason != "NoRBLNNodesDiscovered":
			d.severity = Fault
		}
		e.add(d, name, condition.Message)
	}
}

func (e *checker) controllerLog() string {
	return "read the controller's log: kubectl logs -n " + e.namespace + " -l control-plane=controller-manager --tail=100"
}

func (e *checker) checkAgents() {
	i := slices.IndexFunc(e.DaemonSets, func(set *appsv1.DaemonSet) bool { return set.Labels[rbln.ComponentLabel] == rbln.Agent })
	if i < 0 {
		if e.Knows(survey.DaemonSets) && e.Policy != nil {
			e.add(diagnosis{Fault, "agent", "The agent's DaemonSet is missing", "The controller makes it from the policy, so " + e.controllerLog()}, "", "")
		}
		return
	}
	set := e.DaemonSets[i]
	if status := set.Status; status.NumberAvailable < status.DesiredNumberScheduled {
		e.add(diagnosis{Warning, "agent", "Not every agent pod is available", "See which: kubectl get pods -o wide -n " + e.namespace},
			subject("daemonset", set), fmt.Sprintf("%d of %d are", status.NumberAvailable, status.DesiredNumberScheduled))
	}
	// The pods are compared by the hash of their template, since a webhook may rewrite their images.
	if status := set.Status; status.UpdatedNumberScheduled < status.DesiredNumberScheduled {
		fix := "Wait for it: kubectl rollout status -n " + e.namespace + " daemonset/" + set.Name
		if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			fix = "The update strategy is OnDelete, so delete the old agent pods. Running NPU pods are not disturbed."
		}
		e.add(diagnosis{Warning, "version-skew", "Some agents run an older version or older settings", fix},
			subject("daemonset", set), fmt.Sprintf("%d of %d are up to date", status.UpdatedNumberScheduled, status.DesiredNumberScheduled))
	}
	for _, controller := range e.Deployments {
		if !survey.IsController(controller) {
			continue
		}
		if own, agents := controller.Spec.Template.Spec.Containers[0].Image, set.Spec.Template.Spec.Containers[0].Image; own != agents {
			e.add(diagnosis{Warning, "version-skew", "The agents' image is not the controller's", "Set operator.image with helm upgrade, which changes both."},
				subject("daemonset", set), agents+", not "+own)
		}
	}
}

func (e *checker) checkClasses() {
	if !e.usesDRA() || !e.Knows(survey.Classes) || e.Policy == nil {
		return
	}
	wanted := []string{e.DriverName}
	if e.Policy.Spec.DeviceClasses.PerFamily {
		wanted = append(wanted, "atom."+e.DriverName, "rebel100."+e.DriverName)
	}
	if slices.ContainsFunc(e.Nodes, func(node survey.Node) bool {
		return node.Report.Spec.API == v1alpha1.APIDRA && node.Report.Spec.Workload == v1alpha1.WorkloadVMPassthrough
	}) {
		wanted = append(wanted, "vfio-"+e.DriverName)
	}
	for _, name := range wanted {
		if !slices.ContainsFunc(e.Classes, func(class *resourcev1.DeviceClass) bool { return class.Name == name }) {
			e.add(diagnosis{Fault, "device-class", "A DeviceClass is missing, so claims on it cannot be allocated",
				"The controller makes it, so " + e.controllerLog()}, "deviceclass/"+name, "")
		}
	}
}

func (e *checker) checkDrivers() {
	for _, driver := range e.Drivers {
		name := subject("rblndriver", driver)
		switch ready := meta.FindStatusCondition(driver.Status.Conditions, "Ready"); {
		case ready == nil:
			e.add(diagnosis{Warning, "driver", "The controller has not acted on a driver", "If this lasts, " + e.controllerLog()}, name, "")
		case ready.Status == metav1.ConditionTrue:
		case ready.Reason == "DriverPoolNotReady" || ready.Reason == "SmdNotReady":
			e.add(diagnosis{Warning, "driver", "A driver is not ready on all its nodes",
				"Wait, or see what each node waits for: kubectl describe rblndriver NAME"}, name, ready.Message)
		default:
			e.add(diagnosis{Fault, "driver", "A driver cannot be installed",
				"Correct what the message names, in the chart's driver values or the RBLNDriver."}, name, ready.Reason+": "+ready.Message)
		}
	}
}

func (e *checker) checkVendor() {
	for _, deployment := range e.Deployments {
		if survey.IsVendorsOperator(deployment) && ptr.Deref(deployment.Spec.Replicas, 1) > 0 {
			e.add(diagnosis{Fault, "vendor", "The vendor's operator is installed, and acts on the same resources and labels",
				"Take over from it by upgrading its release, or uninstall it while no pod holds an NPU."}, subject("deployment", deployment), "")
		}
	}
	for _, set := range e.DaemonSets {
		pod := set.Spec.Template.Spec
		if !survey.IsVendorsPlugin(set) {
			continue
		}
		d := diagnosis{Warning, "vendor", "A plugin of the vendor's is installed, though not on the operator's nodes", "Remove it once no node needs it."}
		selector := labels.SelectorFromSet(pod.NodeSelector)
		if set.Status.CurrentNumberScheduled > 0 && slices.ContainsFunc(e.Nodes, func(node survey.Node) bool {
			return node.Object == nil || selector.Matches(labels.Set(node.Object.Labels))
		}) {
			d = diagnosis{Fault, "vendor", "A plugin of the vendor's runs on the operator's nodes, and knows nothing of the NPUs that the agent has handed out",
				"Uninstall it, or give it a nodeSelector that matches none of the operator's nodes."}
		}
		e.add(d, subject("daemonset", set), "")
	}
}
