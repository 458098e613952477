package kubelet

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/podinfo"
)

// trim keeps memory small, and other people's environment variables and messages out of it.
func trim(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
			OwnerReferences: pod.OwnerReferences,
		},
		Spec: corev1.PodSpec{
			InitContainers: trimContainers(pod, pod.Spec.InitContainers), Containers: trimContainers(pod, pod.Spec.Containers),
			Volumes: hostPathVolumes(pod.Spec.Volumes), ResourceClaims: pod.Spec.ResourceClaims,
			NodeSelector: pod.Spec.NodeSelector, HostUsers: pod.Spec.HostUsers, RestartPolicy: pod.Spec.RestartPolicy,
		},
		Status: corev1.PodStatus{
			Phase: pod.Status.Phase, Conditions: pod.Status.Conditions, StartTime: pod.Status.StartTime,
			InitContainerStatuses:       trimStatuses(pod.Status.InitContainerStatuses),
			ResourceClaimStatuses:       pod.Status.ResourceClaimStatuses,
			ExtendedResourceClaimStatus: pod.Status.ExtendedResourceClaimStatus,
		},
	}, nil
}

func trimContainers(pod *corev1.Pod, containers []corev1.Container) (trimmed []corev1.Container) {
	for _, container := range containers {
		kept := corev1.Container{Name: container.Name, Resources: container.Resources, RestartPolicy: container.RestartPolicy}
		if security := container.SecurityContext; security != nil && security.Privileged != nil {
			kept.SecurityContext = &corev1.SecurityContext{Privileged: security.Privileged}
		}
		for _, mount := range container.VolumeMounts {
			kept.VolumeMounts = append(kept.VolumeMounts, corev1.VolumeMount{
				Name: mount.Name, MountPath: mount.MountPath, ReadOnly: podinfo.IsReadOnly(pod, mount),
			})
		}
		trimmed = append(trimmed, kept)
	}
	return trimmed
}

func hostPathVolumes(volumes []corev1.Volume) (kept []corev1.Volume) {
	for _, volume := range volumes {
		if volume.HostPath != nil {
			kept = append(kept, volume)
		}
	}
	return kept
}

func trimStatuses(statuses []corev1.ContainerStatus) (trimmed []corev1.ContainerStatus) {
	for _, status := range statuses {
		trimmed = append(trimmed, corev1.ContainerStatus{
			Name: status.Name, ContainerID: status.ContainerID,
			State: withoutMessage(status.State), LastTerminationState: withoutMessage(status.LastTerminationState),
		})
	}
	return trimmed
}

func withoutMessage(state corev1.ContainerState) corev1.ContainerState {
	state = *state.DeepCopy()
	if state.Waiting != nil {
		state.Waiting.Message = ""
	}
	if state.Terminated != nil {
		state.Terminated.Message = ""
	}
	return state
}
