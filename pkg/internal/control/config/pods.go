package config

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// Install holds the settings that come from the installation rather than the policy.
type Install struct {
	Namespace string
	// Image is the operator's own, which runs the agent, the init steps and reboots.
	Image       string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

// HostMount adds a host directory to a pod's volumes and returns the mount. The mount is at the host's path unless it
// sets MountPath.
func HostMount(pod *corev1.PodSpec, path string, kind corev1.HostPathType, mount corev1.VolumeMount) corev1.VolumeMount {
	pod.Volumes = append(pod.Volumes, corev1.Volume{
		Name: mount.Name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}},
	})
	mount.MountPath = cmp.Or(mount.MountPath, path)
	return mount
}

// HostRootMount is HostMount for the host's root. Propagation shows a driver container's root that is
// mounted later. ReadOnly is not recursive, so the host's /sys takes the writes that bind a device.
func HostRootMount(pod *corev1.PodSpec) corev1.VolumeMount {
	return HostMount(pod, "/", corev1.HostPathDirectory, corev1.VolumeMount{
		Name: "host-root", MountPath: rbln.HostRoot, ReadOnly: true, MountPropagation: new(corev1.MountPropagationHostToContainer),
	})
}
