package podinfo

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// CheckVolumes says why the driver's files cannot be mounted in a container at these paths. The runtime first creates
// an empty file at each path. That fails in a read-only volume, and in a hostPath the file stays on the node. Neither
// happens if a hostPath has the file already, which isOnHost tells.
func CheckVolumes(pod *corev1.Pod, container corev1.Container, files []string, isOnHost func(path string) bool) error {
	for _, file := range files {
		mount, found := mountAround(container, file)
		hostPath := sourceOf(pod, mount).HostPath
		var problem string
		switch {
		case !found:
			continue
		case hostPath != nil && isOnHost(path.Join(hostPath.Path, mount.SubPath, strings.TrimPrefix(file, mount.MountPath))):
			continue
		case IsReadOnly(pod, mount):
			problem = "the volume is read-only"
		case hostPath != nil:
			problem = "that would leave empty files in the node's directory"
		default:
			continue
		}
		return fmt.Errorf("container %s mounts the volume %s at %s, where the NPU driver must add %s, and %s: "+
			"mount the volume elsewhere, or only the subdirectories of it that the container needs",
			container.Name, mount.Name, mount.MountPath, file, problem)
	}
	return nil
}

// IsReadOnly also counts the kinds of volume that the kubelet never lets a container write.
func IsReadOnly(pod *corev1.Pod, mount corev1.VolumeMount) bool {
	source := sourceOf(pod, mount)
	fromAPI := source.ConfigMap != nil || source.Secret != nil || source.Projected != nil || source.DownwardAPI != nil
	readOnlyClaim := source.PersistentVolumeClaim != nil && source.PersistentVolumeClaim.ReadOnly
	return mount.ReadOnly || fromAPI || readOnlyClaim || source.Image != nil
}

// mountAround returns the innermost mount that a file lies in. A mount of the file itself needs no new file.
func mountAround(container corev1.Container, file string) (innermost corev1.VolumeMount, found bool) {
	for _, mount := range container.VolumeMounts {
		mount.MountPath = path.Join("/", mount.MountPath)
		if mount.MountPath == file {
			return corev1.VolumeMount{}, false
		}
		if strings.HasPrefix(file, mount.MountPath+"/") && len(mount.MountPath) > len(innermost.MountPath) {
			innermost, found = mount, true
		}
	}
	return innermost, found
}

func sourceOf(pod *corev1.Pod, mount corev1.VolumeMount) corev1.VolumeSource {
	if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
		return pod.Spec.Volumes[i].VolumeSource
	}
	return corev1.VolumeSource{}
}
