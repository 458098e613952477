package nodes

import (
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/cluster"
)

// Trim is the cache's transform for Nodes, RBLNNodes and our pods. It keeps only what the controller reads,
// so that thousands of nodes fit in little memory. Whoever needs another field adds it
// here, and nobody may send a cached object back in an update.
func Trim(object any) (any, error) {
	switch node := object.(type) {
	case *corev1.Node:
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, DeletionTimestamp: node.DeletionTimestamp,
				Labels:      shared(node.Labels), // an RBLNDriver may select on any
				Annotations: withPrefix(node.Annotations, ourPrefix),
			},
			Spec: corev1.NodeSpec{Taints: node.Spec.Taints},
			Status: corev1.NodeStatus{
				Conditions: ifNotReady(node.Status.Conditions),
				Capacity:   onlyNPUs(node.Status.Capacity), Allocatable: onlyNPUs(node.Status.Allocatable),
				NodeInfo: corev1.NodeSystemInfo{KernelVersion: node.Status.NodeInfo.KernelVersion, BootID: node.Status.NodeInfo.BootID, KubeletVersion: node.Status.NodeInfo.KubeletVersion},
			},
		}, nil
	case *corev1.Pod:
		trimPod(node)
	case *v1alpha1.RBLNNode:
		node.ManagedFields = nil
		node.Status.Devices, node.Status.Holders = onlyDead(&node.Status)
	}
	return object, nil
}

// trimPod keeps, of a DaemonSet's pod, the metadata, its node, and the state of the pod and its containers.
func trimPod(pod *corev1.Pod) {
	pod.ManagedFields = nil
	if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != "DaemonSet" {
		return
	}
	spec := corev1.PodSpec{NodeName: pod.Spec.NodeName}
	if spec.NodeName == "" {
		spec.Affinity = pod.Spec.Affinity // it names the node until the pod is scheduled
	}
	pod.Labels, pod.Annotations, pod.Spec = shared(pod.Labels), shared(pod.Annotations), spec
	for _, containers := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i, c := range containers {
			containers[i] = corev1.ContainerStatus{Name: c.Name, State: c.State, Ready: c.Ready, Started: c.Started, RestartCount: c.RestartCount}
		}
	}
}

// shared returns a copy whose strings, which most objects have in common, share their memory.
func shared(all map[string]string) map[string]string {
	if len(all) == 0 {
		return nil
	}
	kept := make(map[string]string, len(all))
	for key, value := range all {
		kept[unique.Make(key).Value()] = unique.Make(value).Value()
	}
	return kept
}

// onlyDead returns the dead devices and their holders. Of other holders it only matters whether
// there is one, so a blank holder stands for them.
func onlyDead(status *v1alpha1.RBLNNodeStatus) (devices []v1alpha1.Device, holders []v1alpha1.Holder) {
	dead := map[string]bool{}
	for _, device := range status.Devices {
		if device.DeadSince != nil {
			dead[device.Name] = true
			devices = append(devices, v1alpha1.Device{Name: device.Name, DeadSince: device.DeadSince})
		}
	}
	for _, holder := range status.Holders {
		if slices.ContainsFunc(holder.Devices, func(name string) bool { return dead[name] }) {
			holders = append(holders, holder)
		}
	}
	if len(holders) == 0 && len(status.Holders) > 0 {
		holders = []v1alpha1.Holder{{}}
	}
	return devices, holders
}

func ifNotReady(all []corev1.NodeCondition) []corev1.NodeCondition {
	for _, condition := range all {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			return []corev1.NodeCondition{{Type: condition.Type, Status: condition.Status}}
		}
	}
	return nil
}

func onlyNPUs(all corev1.ResourceList) corev1.ResourceList {
	if quantity, ok := all[cluster.NPUResource]; ok {
		return corev1.ResourceList{cluster.NPUResource: quantity}
	}
	return nil
}

func withPrefix(all map[string]string, prefixes ...string) map[string]string {
	var kept map[string]string
	for key, value := range all {
		for _, prefix := range prefixes {
			if strings.HasPrefix(key, prefix) {
				if kept == nil {
					kept = map[string]string{}
				}
				kept[key] = value
			}
		}
	}
	return kept
}
