package nodes

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Trim is the cache's transform for Nodes, RBLNNodes and our pods. It keeps only what the controller reads, so that
// thousands of nodes fit in little memory. It works in place, and may be repeated.
//
// Code that needs another field must add the field here. Never send a cached object back in an update, which would
// erase the trimmed fields. Trimmed objects share maps and lists with each other, so only a deep copy may be changed.
func Trim(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Node:
		trimNode(object)
	case *corev1.Pod:
		trimPod(object)
	case *v1alpha1.RBLNNode:
		trimRBLNNode(object)
	}
	return object, nil
}

func trimNode(node *corev1.Node) {
	info := &node.Status.NodeInfo
	conditions := onlyReady(node.Status.Conditions)
	if dead := kube.FindDeadCondition(node); dead != nil {
		conditions = append(conditions, *dead)
	}
	*node = corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, DeletionTimestamp: node.DeletionTimestamp,
			Labels: kube.InternEntries(node.Labels), Annotations: kube.InternMap(onlyOurs(node.Annotations)),
		},
		Spec: corev1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status: corev1.NodeStatus{
			Conditions: conditions,
			Capacity:   onlyNPUs(node.Status.Capacity), Allocatable: onlyNPUs(node.Status.Allocatable),
			NodeInfo: corev1.NodeSystemInfo{
				KernelVersion: info.KernelVersion, BootID: info.BootID, KubeletVersion: info.KubeletVersion,
			},
		},
	}
}

// trimPod reduces a DaemonSet's pod to its labels, our annotations, its node, and whether it is ready or why not.
func trimPod(pod *corev1.Pod) {
	pod.ManagedFields = nil
	if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != "DaemonSet" {
		return
	}
	kept := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: kube.Intern(pod.Namespace), Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
			Labels: kube.InternMap(pod.Labels), Annotations: kube.InternMap(onlyOurs(pod.Annotations)),
		},
		Spec:   corev1.PodSpec{NodeName: pod.Spec.NodeName},
		Status: corev1.PodStatus{Phase: kube.Intern(pod.Status.Phase)},
	}
	if pod.Spec.NodeName == "" {
		kept.Spec.Affinity = pod.Spec.Affinity // The affinity names the node until the pod is scheduled.
	}
	status := &kept.Status
	status.InitContainerStatuses = onlyStates(pod.Status.InitContainerStatuses)
	status.ContainerStatuses = onlyStates(pod.Status.ContainerStatuses)
	for _, c := range pod.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue:
			*status = corev1.PodStatus{Phase: status.Phase, Conditions: podIsReady}
		case c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse:
			status.Conditions = append(status.Conditions, c)
		}
	}
	*pod = kept
}

var podIsReady = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}

func onlyStates(containers []corev1.ContainerStatus) []corev1.ContainerStatus {
	for i, c := range containers {
		containers[i] = corev1.ContainerStatus{Name: c.Name, State: c.State, Ready: c.Ready, RestartCount: c.RestartCount}
		if last := c.LastTerminationState.Terminated; last != nil {
			containers[i].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: last.ExitCode}
		}
	}
	return containers
}

// trimRBLNNode drops what sets one working node's devices and conditions apart from another's, so that nodes of one kind
// share those lists.
func trimRBLNNode(rblnNode *v1alpha1.RBLNNode) {
	status := &rblnNode.Status
	rblnNode.ManagedFields, rblnNode.Spec.APIReason = nil, kube.Intern(rblnNode.Spec.APIReason)
	status.Blocks = kube.InternList(status.Blocks)

	holders := slices.Clone(status.Holders)
	for i := range holders {
		holder := &holders[i]
		holder.Kind, holder.Namespace, holder.Devices = kube.Intern(holder.Kind), kube.Intern(holder.Namespace), kube.InternList(holder.Devices)
	}
	devices := slices.Clone(status.Devices)
	for i := range devices {
		device := &devices[i]
		device.Name, device.Product = kube.Intern(device.Name), kube.Intern(device.Product)
		device.Reason, device.MetricsName, device.BookedFor, device.IdleSince = "", "", "", nil
		// The controller reads a card's serial only to report a fault, and to match the out-of-service list.
		if device.Healthy && rblnNode.Spec.OutOfService == "" {
			device.Card = ""
		}
	}
	conditions := slices.Clone(status.Conditions)
	for i := range conditions {
		conditions[i].LastTransitionTime = metav1.Time{}
	}
	status.Holders, status.Devices, status.Conditions = holders, kube.InternList(devices), kube.InternList(conditions)
}

// onlyReady keeps the type and status of the Ready condition. Its times would change with every heartbeat.
func onlyReady(all []corev1.NodeCondition) []corev1.NodeCondition {
	for _, condition := range all {
		if condition.Type == corev1.NodeReady {
			return []corev1.NodeCondition{{Type: corev1.NodeReady, Status: kube.Intern(condition.Status)}}
		}
	}
	return nil
}

func onlyNPUs(all corev1.ResourceList) corev1.ResourceList {
	var kept corev1.ResourceList
	for name, quantity := range all {
		if !rbln.IsResource(string(name)) {
			continue
		}
		if kept == nil {
			kept = corev1.ResourceList{}
		}
		kept[kube.Intern(name)] = quantity
	}
	return kept
}

func onlyOurs(all map[string]string) map[string]string {
	kept := map[string]string{}
	for key, value := range all {
		if strings.HasPrefix(key, rbln.Prefix) {
			kept[kube.Intern(key)] = value
		}
	}
	return kept
}
