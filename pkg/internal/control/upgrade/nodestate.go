package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// driver is what a pod template runs, and the hash of that template.
type driver struct{ id, version, template string }

// nodeState is everything that a decision about one node rests on.
type nodeState struct {
	now           time.Time
	upgradePolicy upgradePolicy
	node          *corev1.Node
	// rblnNode is empty if the node has no RBLNNode.
	rblnNode *v1alpha1.RBLNNode
	// wanted is the driver of the node's pool. It is empty if the pool has no DaemonSet.
	wanted driver
	// smd is from the RSMD DaemonSet of the node's owner, and has no ID.
	smd driver
	// pods are the node's pods in the operator's namespace.
	pods []corev1.Pod
	// slot says that the node may begin an upgrade.
	slot bool
	// workloads is filled in only in the states that wait for pods, and for a node that is about to be closed.
	workloads workloads
}

func (n *nodeState) progress() progress { return progressOf(n.node.Labels, n.node.Annotations) }
func (n *nodeState) heldBack() bool     { return config.UpgradeHeldBack(n.node) }
func (n *nodeState) requested() bool    { return isTrue(n.node.Annotations[requestedAnnotation]) }

// reported says that the agent's status is of this boot.
func (n *nodeState) reported() bool {
	return n.rblnNode.Status.BootID != "" && n.rblnNode.Status.BootID == n.node.Status.NodeInfo.BootID
}

func (n *nodeState) hasHostDriver() bool {
	return n.reported() && n.rblnNode.Status.Driver.Source == v1alpha1.DriverFromHost
}

func (n *nodeState) managed() bool {
	// A skipped node keeps its driver pod until its holders have gone, and no holder may be evicted meanwhile. The same
	// holds for a node that changes over to VMs.
	return n.node.Labels[config.SkipLabel] != "true" && !n.forVMs() && n.wanted.id != "" && !n.hasHostDriver()
}

func (n *nodeState) forVMs() bool {
	return n.rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough || n.rblnNode.Status.Workload == v1alpha1.WorkloadVMPassthrough
}

// stranded says that a closed node still has an owner but no DaemonSet, as after a reboot into
// a kernel for which there is no image.
func (n *nodeState) stranded(current progress) bool {
	switch {
	case n.wanted.id != "" || n.node.Labels[driverpool.OwnerLabel] == "" || n.hasHostDriver() || n.forVMs():
		return false
	case current.state == stateUnlabelled:
		return current.target != ""
	case current.state == stateUncordonRequired, current.step().in(preparing...) && n.heldBack():
		return false
	}
	return n.upgradePolicy.auto && current.state.in(underWay...)
}

func (n *nodeState) hasModule() bool {
	return n.reported() && n.rblnNode.Status.Driver.Source == v1alpha1.DriverFromContainer
}

// runs says that the loaded module is that driver's, and may stay.
func (n *nodeState) runs(id string) bool {
	return n.hasModule() && n.rblnNode.Status.Driver.ID == id && !n.rblnNode.Status.Driver.NeedsReload
}

// runsOther says that the loaded module must go before that driver's pod can start.
func (n *nodeState) runsOther(id string) bool { return n.hasModule() && !n.runs(id) }

// down says that Kubernetes has lost touch with the node, or that its kubelet is not ready.
func (n *nodeState) down() bool { return kube.NodeIsDown(n.node) }

func isOurTaint(taint corev1.Taint) bool { return taint.Key == config.UpgradeTaint }
func (n *nodeState) tainted() bool       { return slices.ContainsFunc(n.node.Spec.Taints, isOurTaint) }

const silentAgent = "waiting for the node's agent to report"

// whyNot returns why a condition does not hold for this boot and the current spec, or "" if it does.
func (n *nodeState) whyNot(kind string) string {
	condition := meta.FindStatusCondition(n.rblnNode.Status.Conditions, kind)
	switch {
	case !n.reported() || condition == nil || condition.ObservedGeneration != n.rblnNode.Generation:
		return silentAgent
	case condition.Status != metav1.ConditionTrue:
		return "not " + kind + ": " + cmp.Or(condition.Message, condition.Reason)
	}
	return ""
}

// whyHeld returns what may still use the NPUs, or "" once the node is withdrawn.
func (n *nodeState) whyHeld() string {
	if n.rblnNode.Spec.Withdrawal == "" {
		return silentAgent
	}
	return n.whyNot(v1alpha1.NodeWithdrawn)
}

// podsOf returns the node's pods of one component, including terminating pods.
func (n *nodeState) podsOf(component string) (pods []*corev1.Pod) {
	for i := range n.pods {
		if n.pods[i].Labels[rbln.ComponentLabel] == component {
			pods = append(pods, &n.pods[i])
		}
	}
	return pods
}

// driverPod returns the node's driver pod, or nil. While a node changes pools it can have two driver pods, and the
// newer pod stays.
func (n *nodeState) driverPod() (newest *corev1.Pod) {
	for _, pod := range n.podsOf(rbln.Driver) {
		isNewest := newest == nil || pod.CreationTimestamp.After(newest.CreationTimestamp.Time)
		if pod.DeletionTimestamp == nil && isNewest {
			newest = pod
		}
	}
	return newest
}

func idOf(pod *corev1.Pod) string { return pod.Annotations[driverpool.IDAnnotation] }

// adoptable says that someone else's pod has loaded the wanted version, which the init step takes over as it is.
func (n *nodeState) adoptable() bool {
	return n.runs("") && n.rblnNode.Status.DriverVersion == n.wanted.version
}

// outdated says that the node runs, or is about to load, a driver that is not the wanted driver.
func (n *nodeState) outdated() bool {
	if n.hasModule() {
		return n.runsOther(n.wanted.id) && !n.adoptable()
	}
	pod := n.driverPod()
	return pod != nil && idOf(pod) != n.wanted.id
}

// whyNotUp returns what keeps a driver from being loaded with its pod Ready, or "".
func (n *nodeState) whyNotUp(id string) string {
	pod := n.driverPod()
	switch {
	case pod == nil || idOf(pod) != id:
		return "waiting for the DaemonSet to create the new driver pod"
	case !n.reported():
		return silentAgent
	case !podinfo.Ready(pod) && n.rblnNode.Status.Driver.Waiting != "":
		return fmt.Sprintf("driver pod %s waits: %s", pod.Name, n.rblnNode.Status.Driver.Waiting)
	case !podinfo.Ready(pod):
		return cmp.Or(whyBroken(pod), fmt.Sprintf("waiting for driver pod %s to become Ready", pod.Name))
	case !n.runs(id):
		return "waiting for the agent to report the new driver as loaded"
	}
	return ""
}

// whyNotValid returns why a node may not reopen with a driver, or "".
func (n *nodeState) whyNotValid(id string, healthyBefore int32) string {
	why := cmp.Or(n.whyNotUp(id), n.whyNot(v1alpha1.NodeValidated))
	if why == "" && n.rblnNode.Status.Healthy < healthyBefore {
		return fmt.Sprintf("%d NPUs are healthy, and %d were before; to accept that, remove the node's annotation %s",
			n.rblnNode.Status.Healthy, healthyBefore, healthyAnnotation)
	}
	if why == "" && id == n.wanted.id {
		return n.whySMDNotUp()
	}
	return why
}

// whySMDNotUp returns why RSMD does not run with the wanted driver, or "". It does not wait for a DaemonSet of another
// version, whose pods wait for another driver and so would never become Ready.
func (n *nodeState) whySMDNotUp() string {
	if n.node.Labels[driverpool.DeploySMDLabel] != valueIsTrue || n.smd.version != n.wanted.version {
		return ""
	}
	why := "waiting for a Ready RSMD pod of version " + n.smd.version
	for _, pod := range n.podsOf(rbln.SMD) {
		if pod.DeletionTimestamp != nil || pod.Annotations[driverpool.VersionAnnotation] != n.smd.version {
			continue
		}
		if podinfo.Ready(pod) {
			return ""
		}
		why = cmp.Or(whyBroken(pod), why)
	}
	return why
}

var cannotStartReasons = []string{
	"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError",
}

func cannotStart(container corev1.ContainerStatus) bool {
	return container.State.Waiting != nil && slices.Contains(cannotStartReasons, container.State.Waiting.Reason)
}

// refusesToRestart says that a driver pod's container has ended, and that only a new pod's init step can clear the way for it.
func refusesToRestart(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool {
		end := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		return !container.Ready && end != nil && end.ExitCode == driverpool.ReloadExitCode
	})
}

// superseded says that a pod cannot start and that its DaemonSet would now make a different pod. Restarts alone do not
// count, since every reboot adds a restart.
func superseded(pod *corev1.Pod, by driver) bool {
	if by.template == "" || pod.Annotations[driverpool.TemplateAnnotation] == by.template || podinfo.Ready(pod) {
		return false
	}
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), cannotStart) ||
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
		})
}

// whyBroken returns why a pod is not going to start, or "".
func whyBroken(pod *corev1.Pod) string {
	if podinfo.Ready(pod) {
		return ""
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if cannotStart(container) {
			return fmt.Sprintf("container %s of pod %s is in %s", container.Name, pod.Name, container.State.Waiting.Reason)
		}
		if container.RestartCount >= maxRestarts && !container.Ready {
			return fmt.Sprintf("container %s of pod %s keeps restarting", container.Name, pod.Name)
		}
	}
	return ""
}
