package control_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// job starts a pod of a ReplicaSet on n1. Unless changed, it has an NPU from the device plugin.
func (f *fleet) job(t *testing.T, name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: jobsNamespace, Name: name, Labels: map[string]string{holdsLabel: "yes", "app": name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: "1", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "main", Image: "job", Resources: oneNPU}}},
	}
	for _, change := range changes {
		change(pod)
	}
	status := pod.Status
	must(t, f.Create(t.Context(), pod))
	status.Phase, status.Conditions = podIsUp.Phase, podIsUp.Conditions
	f.setStatus(t, pod, status)
	return pod
}

func withoutLimits(pod *corev1.Pod) { pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{} }

func withoutNPU(pod *corev1.Pod) { withoutLimits(pod); delete(pod.Labels, holdsLabel) }

func withShm(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "shm", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "shm", MountPath: "/dev/shm"}}
}

func (f *fleet) allocatedClaim(t *testing.T, name string) *string {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: jobsNamespace, Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "npu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "npu.rebellions.ai"}}}
	must(t, f.Create(t.Context(), claim))
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
		Results: []resourcev1.DeviceRequestAllocationResult{{Request: "npu", Driver: "npu.rebellions.ai", Pool: "n1", Device: name}},
	}}
	must(t, f.Status().Update(t.Context(), claim))
	return &name
}

func (f *fleet) expectJobs(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, pod := range f.podsOn(t, jobsNamespace, "n1") {
		if pod.DeletionTimestamp == nil {
			got = append(got, pod.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("pods on n1: %v, want %v", got, want)
	}
}
