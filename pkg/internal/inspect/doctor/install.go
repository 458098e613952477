package doctor

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/refusal"
)

var crds = []clusterinfo.Resource{clusterinfo.RBLNNodes, clusterinfo.Policies, clusterinfo.Drivers}

// checkReads adds a finding for the lists that failed. It returns false if the operator is not installed.
func (c *checker) checkReads() bool {
	hasAnyCRD := slices.ContainsFunc(crds, func(crd clusterinfo.Resource) bool { return !kube.Absent(c.ListErrors[crd]) })
	if !hasAnyCRD {
		c.add(diagnosis{
			severity: Fault,
			check:    "crds",
			problem:  "rbln-npu-operator is not installed in this cluster",
			fix:      "Check 'kubectl config current-context', or install the chart.",
		}, "", "")
		return false
	}
	for resource, err := range c.ListErrors {
		switch {
		case kube.Absent(err) && slices.Contains(crds, resource):
			c.add(diagnosis{
				severity: Fault,
				check:    "crds",
				problem:  "A CustomResourceDefinition is missing",
				fix:      "Apply the chart's: helm show crds CHART | kubectl apply --server-side --force-conflicts -f -",
			}, "crd/"+string(resource)+".rebellions.ai", "")
		case kube.Absent(err):
			if resource == clusterinfo.Classes && c.usesDRA() {
				c.add(diagnosis{
					severity: Fault,
					check:    "device-class",
					problem:  "Nodes use DRA, but the cluster does not serve resource.k8s.io/v1",
					fix:      "Turn the API back on, or set devicePlugin.enabled=true.",
				}, "", "")
			}
		case apierrors.IsForbidden(err) && resource != clusterinfo.RBLNNodes:
			c.add(diagnosis{
				severity: Warning,
				check:    "access",
				problem:  "Some checks were skipped, because you may not list these in all namespaces",
				fix:      "Run this as a cluster administrator, or ask for the right to list them.",
			}, string(resource), "")
		default:
			c.add(diagnosis{
				severity: Fault,
				check:    "access",
				problem:  "The cluster could not be checked, because these could not be listed",
				fix:      "Check your connection and your right to list them, and try again.",
			}, string(resource), err.Error())
		}
	}
	return true
}

func (c *checker) usesDRA() bool {
	return slices.ContainsFunc(c.Nodes, func(node clusterinfo.Node) bool { return node.RBLNNode.Spec.API == v1alpha1.APIDRA })
}

func (c *checker) checkController(pluginVersion string) {
	controllers := slices.DeleteFunc(slices.Clone(c.Deployments), func(d *appsv1.Deployment) bool {
		return !clusterinfo.IsController(d)
	})
	if len(controllers) == 0 && c.Listed(clusterinfo.Deployments) {
		c.add(diagnosis{
			severity: Fault,
			check:    "controller",
			problem:  "The controller's Deployment is missing",
			fix:      "Install the chart, or restore it with helm upgrade.",
		}, "", "")
	}
	for _, controller := range controllers {
		c.namespace = controller.Namespace
		name := subject("deployment", controller)
		wanted, available := ptr.Deref(controller.Spec.Replicas, 1), controller.Status.AvailableReplicas
		detail := fmt.Sprintf("%d of %d replicas are available", available, wanted)
		fix := "See why: kubectl describe pods -n " + c.namespace + " -l control-plane=controller-manager"
		switch {
		case len(controllers) > 1:
			c.add(diagnosis{
				severity: Fault,
				check:    "controller",
				problem:  "More than one controller is installed",
				fix:      "Keep one release of the chart.",
			}, name, "")
		case wanted == 0:
			c.add(diagnosis{
				severity: Fault,
				check:    "controller",
				problem:  "The controller is scaled to zero",
				fix:      "Set operator.replicas to 1 or more with helm upgrade.",
			}, name, "")
		case refusal.OfDeployment(controller) != "":
			c.reportRefusal(name, refusal.OfDeployment(controller))
		case available == 0:
			c.add(diagnosis{
				severity: Fault,
				check:    "controller",
				problem:  "The controller is not running",
				fix:      fix,
			}, name, detail)
		case available < wanted || controller.Status.Replicas > controller.Status.UpdatedReplicas:
			c.add(diagnosis{
				severity: Warning,
				check:    "controller",
				problem:  "The controller lacks a replica, or has not finished its rollout",
				fix:      fix,
			}, name, detail)
		}
	}
	if len(controllers) != 1 {
		return
	}
	_, tag := clusterinfo.SplitImage(controllers[0].Spec.Template.Spec.Containers[0].Image)
	installed, installedErr := version.ParseSemantic(tag)
	plugin, pluginErr := version.ParseSemantic(pluginVersion)
	if installedErr != nil || pluginErr != nil {
		return
	}
	if installed.Major() != plugin.Major() || installed.Minor() != plugin.Minor() {
		c.add(diagnosis{
			severity: Warning,
			check:    "version-skew",
			problem:  "This plugin is " + pluginVersion + " and the operator is " + tag,
			fix:      "Install kubectl-rbln " + tag + ".",
		}, "", "")
	}
}

func (c *checker) checkPolicies() {
	if c.Policy == nil {
		if c.Listed(clusterinfo.Policies) {
			c.add(diagnosis{
				severity: Fault,
				check:    "policy",
				problem:  "There is no RBLNClusterPolicy, so no agent runs",
				fix:      "Restore it with helm upgrade.",
			}, "", "")
		}
		return
	}
	name := subject("rblnclusterpolicy", c.Policy)
	for _, policy := range c.Policies {
		if policy.Name != c.Policy.Name {
			c.add(diagnosis{
				severity: Warning,
				check:    "policy",
				problem:  "Only the oldest policy is active, and these are ignored",
				fix:      "Edit " + name + ", and delete the others.",
			}, subject("rblnclusterpolicy", policy), "")
		}
	}
	if c.Policy.Status.ObservedGeneration < c.Policy.Generation {
		c.add(diagnosis{
			severity: Warning,
			check:    "policy",
			problem:  "The controller has not acted on the policy's latest change",
			fix:      "If this lasts, " + c.controllerLog(),
		}, name, "")
	}
	for _, condition := range c.Policy.Status.Conditions {
		d := diagnosis{
			severity: Warning,
			check:    "policy",
			problem:  "The policy's condition " + condition.Type + " is False",
			fix:      "Change the values or labels that the message names.",
		}
		switch {
		case condition.Type == v1beta1.PolicyEvictionPaused:
			d = diagnosis{
				severity: Fault,
				check:    "policy",
				problem:  "Eviction from dead NPUs is paused",
				fix:      "Repair the NPUs, and it resumes by itself.",
			}
		case condition.Status != metav1.ConditionFalse, condition.Type == v1beta1.PolicyDRAAvailable:
			continue
		case condition.Reason == refusal.Reason:
			c.reportRefusal(name, condition.Message)
			continue
		case condition.Reason == "WorkloadProgressing":
			continue // The checks of the agents and the nodes say more than this condition does.
		case condition.Type == v1beta1.PolicyAgentsConfined:
			d.fix = "On Kubernetes 1.30 or later, set admissionPolicy.enabled=true."
		case condition.Reason == "AdmissionNotReady":
			d = diagnosis{
				severity: Fault,
				check:    "admission",
				problem:  "The admission webhooks do not work, so pods that ask with limits are refused or get no claim",
				fix:      "Follow the message, and " + c.controllerLog(),
			}
			if len(c.found[d]) > 0 {
				continue // Two conditions can have this reason.
			}
		case condition.Type == v1beta1.PolicyLimitsThroughDRA:
			d.problem = "Pods that ask with limits cannot run on DRA nodes"
			d.fix = "None if pods use claims. Otherwise set admissionWebhook.enabled=true, " +
				"turn on the gate DRAExtendedResource, or label nodes rebellions.ai/npu.api=device-plugin."
			condition.Message = "the API server drops extendedResourceName from the DeviceClass"
		case condition.Type == v1beta1.PolicyReady && condition.Reason != "NoRBLNNodesDiscovered":
			d.severity = Fault
		}
		c.add(d, name, condition.Message)
	}
}

func (c *checker) controllerLog() string {
	return "read the controller's log: kubectl logs -n " + c.namespace + " -l control-plane=controller-manager --tail=100"
}

func (c *checker) checkAgents() {
	i := slices.IndexFunc(c.DaemonSets, func(set *appsv1.DaemonSet) bool { return set.Labels[rbln.ComponentLabel] == rbln.Agent })
	if i < 0 {
		if c.Listed(clusterinfo.DaemonSets) && c.Policy != nil {
			c.add(diagnosis{
				severity: Fault,
				check:    "agent",
				problem:  "The agent's DaemonSet is missing",
				fix:      "The controller makes it from the policy, so " + c.controllerLog(),
			}, "", "")
		}
		return
	}
	set := c.DaemonSets[i]
	if status := set.Status; status.NumberAvailable < status.DesiredNumberScheduled {
		c.add(diagnosis{
			severity: Warning,
			check:    "agent",
			problem:  "Not every agent pod is available",
			fix:      "See which: kubectl get pods -o wide -n " + c.namespace,
		}, subject("daemonset", set), fmt.Sprintf("%d of %d are", status.NumberAvailable, status.DesiredNumberScheduled))
	}
	// The pods are compared by the hash of their template, since a webhook may rewrite their images.
	if status := set.Status; status.UpdatedNumberScheduled < status.DesiredNumberScheduled {
		fix := "Wait for it: kubectl rollout status -n " + c.namespace + " daemonset/" + set.Name
		if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			fix = "The update strategy is OnDelete, so delete the old agent pods. Running NPU pods are not disturbed."
		}
		c.add(diagnosis{
			severity: Warning,
			check:    "version-skew",
			problem:  "Some agents run an older version or older settings",
			fix:      fix,
		}, subject("daemonset", set),
			fmt.Sprintf("%d of %d are up to date", status.UpdatedNumberScheduled, status.DesiredNumberScheduled))
	}
	for _, controller := range c.Deployments {
		if !clusterinfo.IsController(controller) {
			continue
		}
		own, agents := controller.Spec.Template.Spec.Containers[0].Image, set.Spec.Template.Spec.Containers[0].Image
		if own != agents {
			c.add(diagnosis{
				severity: Warning,
				check:    "version-skew",
				problem:  "The agents' image is not the controller's",
				fix:      "Set operator.image with helm upgrade, which changes both.",
			}, subject("daemonset", set), agents+", not "+own)
		}
	}
}

func (c *checker) checkClasses() {
	if !c.usesDRA() || !c.Listed(clusterinfo.Classes) || c.Policy == nil {
		return
	}
	wanted := []string{c.DriverName}
	if c.Policy.Spec.DeviceClasses.PerFamily {
		wanted = append(wanted, "atom."+c.DriverName, "rebel100."+c.DriverName)
	}
	servesVMsThroughDRA := func(node clusterinfo.Node) bool {
		return node.RBLNNode.Spec.API == v1alpha1.APIDRA && node.RBLNNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough
	}
	if slices.ContainsFunc(c.Nodes, servesVMsThroughDRA) {
		wanted = append(wanted, "vfio-"+c.DriverName)
	}
	for _, name := range wanted {
		if !slices.ContainsFunc(c.Classes, func(class *resourcev1.DeviceClass) bool { return class.Name == name }) {
			c.add(diagnosis{
				severity: Fault,
				check:    "device-class",
				problem:  "A DeviceClass is missing, so claims on it cannot be allocated",
				fix:      "The controller makes it, so " + c.controllerLog(),
			}, "deviceclass/"+name, "")
		}
	}
}

func (c *checker) checkDrivers() {
	for _, driver := range c.Drivers {
		name := subject("rblndriver", driver)
		switch ready := meta.FindStatusCondition(driver.Status.Conditions, "Ready"); {
		case ready == nil:
			c.add(diagnosis{
				severity: Warning,
				check:    "driver",
				problem:  "The controller has not acted on a driver",
				fix:      "If this lasts, " + c.controllerLog(),
			}, name, "")
		case ready.Status == metav1.ConditionTrue:
		case ready.Reason == refusal.Reason:
			c.reportRefusal(name, ready.Message)
		case ready.Reason == "DriverPoolNotReady" || ready.Reason == "SmdNotReady":
			c.add(diagnosis{
				severity: Warning,
				check:    "driver",
				problem:  "A driver is not ready on all its nodes",
				fix:      "Wait, or see what each node waits for: kubectl describe rblndriver NAME",
			}, name, ready.Message)
		default:
			c.add(diagnosis{
				severity: Fault,
				check:    "driver",
				problem:  "A driver cannot be installed",
				fix:      "Correct what the message names, in the chart's driver values or the RBLNDriver.",
			}, name, ready.Reason+": "+ready.Message)
		}
	}
}
