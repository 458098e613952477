package kubelet

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTrimDropsOnlyWhatTheAgentDoesNotRead(t *testing.T) {
	now := metav1.Now()
	want := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "job", CreationTimestamp: now},
		Spec: corev1.PodSpec{
			HostUsers: new(false), RestartPolicy: corev1.RestartPolicyNever,
			Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/dev"}}}},
			InitContainers: []corev1.Container{{
				Name: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
				VolumeMounts:    []corev1.VolumeMount{{MountPath: "/dev"}},
			}},
		},
		Status: corev1.PodStatus{StartTime: &now, InitContainerStatuses: []corev1.ContainerStatus{{
			Name: "sidecar", ContainerID: "containerd://1",
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}},
		}}},
	}
	pod := want.DeepCopy()
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch"})
	pod.Spec.InitContainers[0].Env = []corev1.EnvVar{{Name: "PRIVATE"}}
	pod.Status.InitContainerStatuses[0].State.Waiting.Message = "private"
	pod.Status.InitContainerStatuses[0].LastTerminationState.Terminated.Message = "private"

	got, err := trim(pod)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("trimmed pod (-want +got):\n%s\nerror: %v", diff, err)
	}
}
