package driverpool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// These are the states of a waiting node, beside the values of config.UpgradeStateLabel.
const (
	stateNoPool        = "no-pool"
	stateBlocked       = "pool-blocked"
	stateUnschedulable = "unschedulable"
	stateInstalling    = "installing"
	stateOutdated      = "outdated"
	stateSMD           = "smd-not-ready"
)

const maxMessageLength = 512

// wait is what a node waits for. The zero value means nothing.
type wait struct{ state, message string }

// nodeState is all that is known of an owned node.
type nodeState struct {
	assignment
	node     *corev1.Node
	status   *v1alpha1.RBLNNodeStatus
	pods     []corev1.Pod
	defaults *v1beta1.PodDefaults
}

// driverWait is empty only if the node runs the wanted driver, and no upgrade is under way on it.
func (s nodeState) driverWait() wait {
	if s.problem != nil {
		return wait{stateNoPool, s.problem.Error()}
	}
	install := s.installWait()
	state := s.node.Labels[config.UpgradeStateLabel]
	if state == "" && install.state == stateInstalling {
		// With autoUpgrade off a node has no state, but its message names the holders that it waits for.
		state = stateInstalling
	} else if state == "" || state == config.UpgradeDone {
		return install
	}
	message := cmp.Or(s.node.Annotations[config.UpgradeMessageAnnotation], install.message)
	if install.state != stateOutdated && !strings.Contains(message, install.message) {
		message += "; " + install.message
	}
	return wait{state, message}
}

func (s nodeState) installWait() wait {
	id := driverID(&s.owner.Spec, s.record.Platform)
	pod, loaded := s.pod(rbln.Driver), s.status.Driver
	if !reported(s.node, s.status) {
		loaded = v1alpha1.NodeDriver{}
	}
	switch {
	case pod == nil:
		return s.noPod("driver")
	case pod.Annotations[IDAnnotation] != id && isReady(pod):
		return wait{stateOutdated, fmt.Sprintf(
			"pod %s runs an earlier configuration (version %s): delete it, or set driver.upgradePolicy.autoUpgrade",
			pod.Name, pod.Annotations[VersionAnnotation])}
	case pod.Annotations[IDAnnotation] != id:
		return wait{stateOutdated, cmp.Or(loaded.Waiting, podWait(pod).message) +
			"; the pod is outdated: delete it, or set driver.upgradePolicy.autoUpgrade"}
	case !isReady(pod) && loaded.Waiting != "":
		return wait{stateInstalling, loaded.Waiting}
	case !isReady(pod):
		return podWait(pod)
	case !reported(s.node, s.status):
		return wait{stateInstalling, errNoReport.Error()}
	case loaded.ID != id:
		return wait{stateInstalling, "its agent has yet to see the driver of pod " + pod.Name}
	default:
		return wait{}
	}
}

// wantsSMD is false where a user has turned RSMD off.
func (s nodeState) wantsSMD() bool { return s.pool != "" && s.labels[DeploySMDLabel] == "true" }

func (s nodeState) smdWait() wait {
	switch pod := s.pod(rbln.SMD); {
	case pod == nil:
		return wait{stateSMD, s.noPod("RSMD").message}
	case pod.Annotations[VersionAnnotation] != version(&s.owner.Spec):
		return wait{stateSMD, fmt.Sprintf("pod %s has version %s", pod.Name, pod.Annotations[VersionAnnotation])}
	case !isReady(pod):
		return wait{stateSMD, podWait(pod).message}
	default:
		return wait{}
	}
}

// pod returns the node's pod of a component, or nil. Only a pod from the DaemonSet of the node's owner and pool counts.
func (s nodeState) pod(component string) *corev1.Pod {
	var found *corev1.Pod
	for i := range s.pods {
		pod := &s.pods[i]
		inOtherPool := component == rbln.Driver && pod.Labels[PoolLabel] != s.pool
		if pod.Labels[rbln.ComponentLabel] != component || pod.Labels[InstanceLabel] != s.owner.Name || inOtherPool {
			continue
		}
		if found == nil || found.DeletionTimestamp != nil {
			found = pod
		}
	}
	return found
}

// untoleratedNodeTaints lists Kubernetes' own taints that the DaemonSet controller does not tolerate for us.
var untoleratedNodeTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable, corev1.TaintNodeOutOfService,
}

func (s nodeState) noPod(kind string) wait {
	tolerated := tolerations(&s.owner.Spec, s.defaults)
	for _, taint := range s.node.Spec.Taints {
		// The controller soon removes these two taints, so they need no toleration.
		isPassing := taint.Key == rbln.RestartTaint || taint.Key == rbln.ReservedTaint
		if taint.Effect == corev1.TaintEffectPreferNoSchedule || isPassing ||
			schedulinghelper.TolerationsTolerateTaint(logr.Discard(), tolerated, &taint, true) {
			continue
		}
		if slices.Contains(untoleratedNodeTaints, taint.Key) {
			return wait{stateUnschedulable, "the node is not working: it has the taint " + taint.ToString()}
		}
		if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			return wait{stateUnschedulable, fmt.Sprintf(
				"the %s pod does not tolerate the taint %s: add it to driver.tolerations or podDefaults.tolerations",
				kind, taint.ToString())}
		}
	}
	return wait{stateInstalling, noPodYet(kind)}
}

func isReady(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && podinfo.Ready(pod) }

// podWait says why a pod is not ready.
func podWait(pod *corev1.Pod) wait {
	if pod.DeletionTimestamp != nil {
		return wait{stateInstalling, "pod " + pod.Name + " is terminating"}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return wait{stateUnschedulable, "pod " + pod.Name + " cannot be scheduled: " + condition.Message}
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := container.State.Waiting; w != nil && w.Reason != "PodInitializing" && w.Reason != "ContainerCreating" {
			message := fmt.Sprintf("pod %s, container %s: %s: %s", pod.Name, container.Name, w.Reason, w.Message)
			return wait{stateInstalling, strings.TrimSuffix(message, ": ")}
		}
		if t := container.State.Terminated; t != nil && t.ExitCode != 0 {
			return wait{stateInstalling, fmt.Sprintf(
				"pod %s, container %s: exited with status %d: see its log", pod.Name, container.Name, t.ExitCode)}
		}
	}
	return wait{stateInstalling, "pod " + pod.Name + " is not ready yet: if that lasts, see its log and Events"}
}

// NodeOf returns the node that a DaemonSet's pod is for, also before it is scheduled.
func NodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil {
		return pod.Spec.NodeName
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return ""
	}
	for _, term := range required.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == "metadata.name" && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
