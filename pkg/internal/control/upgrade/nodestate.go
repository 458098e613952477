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
	// wanted is the driver of the node's pool, and empty if it has none.
	wanted driver
	// smd is from the RSMD DaemonSet of the node's owner, and has no ID.
	smd driver
	// pods are the node's pods in the operator's namespace.
	pods []corev1.Pod
	// slot says that the node may begin an upgrade.
	slot bool
	// workloads is filled in only in the states that wait for pods.
	workloads workloads
}

func (f *nodeState) progress() progress { return progressOf(f.node.Labels, f.node.Annotations) }
func (f *nodeState) skipped() bool      { return isTrue(f.node.Labels[skipLabel]) }
func (f *nodeState) requested() bool    { return isTrue(f.node.Annotations[requestedAnnotation]) }

// reported says that the agent's status is of this boot.
func (f *nodeState) reported() bool {
	return f.rblnNode.Status.BootID != "" && f.rblnNode.Status.BootID == f.node.Status.NodeInfo.BootID
}

func (f *nodeState) hasHostDriver() bool {
	return f.reported() && f.rblnNode.Status.Driver.Source == v1alpha1.DriverFromHost
}

func (f *nodeState) managed() bool {
	// A skipped node keeps its driver pod until its holders have gone, and none may be evicted meanwhile.
	// So does one that changes over to VMs.
	return f.node.Labels[config.SkipLabel] != "true" && !f.forVMs() && f.wanted.id != "" && !f.hasHostDriver()
}

func (f *nodeState) forVMs() bool {
	return f.rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough || f.rblnNode.Status.Workload == v1alpha1.WorkloadVMPassthrough
}

// stranded says that a closed node still has an owner but no DaemonSet, as after a reboot into
// a kernel for which there is no image.
func (f *nodeState) stranded(now progress) bool {
	switch {
	case f.wanted.id != "" || f.node.Labels[driverpool.OwnerLabel] == "" || f.hasHostDriver() || f.forVMs():
		return false
	case now.state == stateUnlabelled:
		return now.target != ""
	case now.state == stateUncordonRequired, now.step().in(preparing...) && f.skipped():
		return false
	}
	return f.upgradePolicy.auto && now.state.in(underWay...)
}

func (f *nodeState) hasModule() bool {
	return f.reported() && f.rblnNode.Status.Driver.Source == v1alpha1.DriverFromContainer
}

func (f *nodeState) runs(id string) bool { return f.hasModule() && f.rblnNode.Status.Driver.ID == id }
func (f *nodeState) runsOther(id string) bool {
	return f.hasModule() && f.rblnNode.Status.Driver.ID != id
}

// down says that Kubernetes has lost touch with the node, or that its kubelet is not ready.
func (f *nodeState) down() bool {
	return slices.ContainsFunc(f.node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}

func isOurTaint(taint corev1.Taint) bool { return taint.Key == config.UpgradeTaint }
func (f *nodeState) tainted() bool       { return slices.ContainsFunc(f.node.Spec.Taints, isOurTaint) }

const silentAgent = "waiting for the node's agent to report"

// lacks returns why a condition does not hold for this boot and the current spec, or "" if it does.
func (f *nodeState) lacks(kind string) string {
	condition := meta.FindStatusCondition(f.rblnNode.Status.Conditions, kind)
	switch {
	case !f.reported() || condition == nil || condition.ObservedGeneration != f.rblnNode.Generation:
		return silentAgent
	case condition.Status != metav1.ConditionTrue:
		return "not " + kind + ": " + cmp.Or(condition.Message, condition.Reason)
	}
	return ""
}

// held returns what may still use the NPUs, or "" once the node is withdrawn.
func (f *nodeState) held() string {
	if f.rblnNode.Spec.Withdrawal == "" {
		return silentAgent
	}
	return f.lacks(v1alpha1.NodeWithdrawn)
}

// podsOf returns the node's pods of one component, terminating ones too.
func (f *nodeState) podsOf(component string) (pods []*corev1.Pod) {
	for i := range f.pods {
		if f.pods[i].Labels[rbln.ComponentLabel] == component {
			pods = append(pods, &f.pods[i])
		}
	}
	return pods
}

// driverPod returns the node's driver pod, or nil. While a node changes pools it can have two, of
// which the newer is the one that stays.
func (f *nodeState) driverPod() (newest *corev1.Pod) {
	for _, pod := range f.podsOf(rbln.Driver) {
		if pod.DeletionTimestamp == nil && (newest == nil || pod.CreationTimestamp.After(newest.CreationTimestamp.Time)) {
			newest = pod
		}
	}
	return newest
}

func idOf(pod *corev1.Pod) string { return pod.Annotations[driverpool.IDAnnotation] }

// adoptable says that someone else's pod has loaded the wanted version, which the init step takes over as it is.
func (f *nodeState) adoptable() bool {
	return f.runs("") && f.rblnNode.Status.DriverVersion == f.wanted.version
}

// outdated says that the node runs, or is about to load, another driver than the wanted one.
func (f *nodeState) outdated() bool {
	if f.hasModule() {
		return f.runsOther(f.wanted.id) && !f.adoptable()
	}
	pod := f.driverPod()
	return pod != nil && idOf(pod) != f.wanted.id
}

// notUp returns what keeps a driver from being loaded with its pod Ready, or "".
func (f *nodeState) notUp(id string) string {
	pod := f.driverPod()
	switch {
	case pod == nil || idOf(pod) != id:
		return "waiting for the DaemonSet to create the new driver pod"
	case !f.reported():
		return silentAgent
	case !podinfo.Ready(pod) && f.rblnNode.Status.Driver.Waiting != "":
		return fmt.Sprintf("driver pod %s waits: %s", pod.Name, f.rblnNode.Status.Driver.Waiting)
	case !podinfo.Ready(pod):
		return cmp.Or(brokenBy(pod), fmt.Sprintf("waiting for driver pod %s to become Ready", pod.Name))
	case !f.runs(id):
		return "waiting for the agent to report the new driver as loaded"
	}
	return ""
}

// notValid returns why a node may not reopen with a driver, or "".
func (f *nodeState) notValid(id string, healthyBefore int32) string {
	why := cmp.Or(f.notUp(id), f.lacks(v1alpha1.NodeValidated))
	if why == "" && f.rblnNode.Status.Healthy < healthyBefore {
		return fmt.Sprintf("%d NPUs are healthy, and %d were before; to accept that, remove the node's annotation %s", f.rblnNode.Status.Healthy, healthyBefore, healthyAnnotation)
	}
	if why == "" && id == f.wanted.id {
		return f.smdNotUp()
	}
	return why
}

// smdNotUp returns why RSMD does not run with the wanted driver, or "". It asks for no pod that cannot
// come: a DaemonSet of another version makes pods that wait for another driver.
func (f *nodeState) smdNotUp() string {
	if f.node.Labels[driverpool.DeploySMDLabel] != valueIsTrue || f.smd.version != f.wanted.version {
		return ""
	}
	why := "waiting for a Ready RSMD pod of version " + f.smd.version
	for _, pod := range f.podsOf(rbln.SMD) {
		if pod.DeletionTimestamp != nil || pod.Annotations[driverpool.VersionAnnotation] != f.smd.version {
			continue
		}
		if podinfo.Ready(pod) {
			return ""
		}
		why = cmp.Or(brokenBy(pod), why)
	}
	return why
}

var hopeless = []string{"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}

func isHopeless(container corev1.ContainerStatus) bool {
	return container.State.Waiting != nil && slices.Contains(hopeless, container.State.Waiting.Reason)
}

// superseded says that a pod cannot start and that its DaemonSet would now make a different one.
// Restarts alone do not count, since every reboot adds one.
func superseded(pod *corev1.Pod, by driver) bool {
	if by.template == "" || pod.Annotations[driverpool.TemplateAnnotation] == by.template || podinfo.Ready(pod) {
		return false
	}
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), isHopeless) ||
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
		})
}

// brokenBy returns why a pod is not going to start, or "".
func brokenBy(pod *corev1.Pod) string {
	if podinfo.Ready(pod) {
		return ""
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if isHopeless(container) {
			return fmt.Sprintf("container %s of pod %s is in %s", container.Name, pod.Name, container.State.Waiting.Reason)
		}
		if container.RestartCount >= maxRestarts && !container.Ready {
			return fmt.Sprintf("container %s of pod %s keeps restarting", container.Name, pod.Name)
		}
	}
	return ""
}
