package podinfo

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestCheckVolumes(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{
		{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/opt"}}},
		{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}}},
		{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
	}}}
	const file, allowed = "/usr/local/lib/rbln/librbln-ml.so", "<nil>"
	isOnHost := func(path string) bool { return path == "/opt/driver/librbln-ml.so" }
	for _, tc := range []struct {
		mounts []corev1.VolumeMount
		want   string
	}{
		{[]corev1.VolumeMount{{Name: "host", MountPath: "/usr/local/lib/"}}, "leave empty files"},
		{[]corev1.VolumeMount{{Name: "config", MountPath: "usr/local"}}, "is read-only"},
		{[]corev1.VolumeMount{{Name: "scratch", MountPath: "/usr/local/lib", ReadOnly: true}}, "is read-only"},
		{[]corev1.VolumeMount{{Name: "scratch", MountPath: "/usr/local/lib"}}, allowed},
		{[]corev1.VolumeMount{{Name: "host", MountPath: "/usr/local/li"}, {Name: "host", MountPath: "/usr/local/lib/python3"}}, allowed},
		{[]corev1.VolumeMount{{Name: "host", MountPath: "/usr/local/lib/rbln", SubPath: "driver", ReadOnly: true}}, allowed},
		{[]corev1.VolumeMount{{Name: "host", MountPath: file}}, allowed},
		{[]corev1.VolumeMount{{Name: "scratch", MountPath: "/usr/local/lib/rbln"}, {Name: "config", MountPath: "/usr/local"}}, allowed},
	} {
		got := fmt.Sprint(CheckVolumes(pod, corev1.Container{VolumeMounts: tc.mounts}, []string{file}, isOnHost))
		if !strings.Contains(got, tc.want) {
			t.Errorf("%+v: got %s, want %s", tc.mounts, got, tc.want)
		}
	}
}
