package control_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/tests/lab/tools"
)

// TestVLLMDemo takes demo/vllm through a real API server and the webhooks. No test can run it, for want of real NPUs.
func TestVLLMDemo(t *testing.T) {
	t.Parallel()
	manifest, err := os.ReadFile("../../../demo/vllm/deployment.yaml")
	must(t, err)
	first, second, _ := strings.Cut(string(manifest), "\n---\n")
	var deployment appsv1.Deployment
	var service corev1.Service
	must(t, yaml.UnmarshalStrict([]byte(first), &deployment))
	must(t, yaml.UnmarshalStrict([]byte(second), &service))

	s := newSite(t, tools.DefaultKubernetes)
	s.leadServiceHere(t)
	_, stop := s.startWithWebhooks(t)
	defer stop()
	s.addChips(t, "node", v1alpha1.APIDRA)
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "ConvertedToClaims", "")
	team := s.addTeam(t, "serving")
	s.patch(t, &corev1.Namespace{ObjectMeta: named(team.name)}, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
	team.create(&deployment)
	team.create(&service)
	pod := &corev1.Pod{ObjectMeta: named("vllm"), Spec: *deployment.Spec.Template.Spec.DeepCopy()}
	team.create(pod, client.DryRunAll)

	if len(pod.Spec.ResourceClaims) != 1 {
		t.Fatalf("the pod has the claims %v, want one", pod.Spec.ResourceClaims)
	}
	if template, _ := limits.TemplateOf(pod.Spec.ResourceClaims[0]); template.NPUs != 4 || template.Placement != limits.Aligned {
		t.Errorf("the pod's claim is for %+v, want a block of 4", template)
	}
	if user := *pod.Spec.SecurityContext.RunAsUser; user != 2000 {
		t.Errorf("the user is %d, want 2000", user)
	}
	if surge := deployment.Spec.Strategy.RollingUpdate.MaxSurge; surge.String() != "0" {
		t.Errorf("maxSurge is %s, so a rollout needs spare NPUs", surge)
	}
	container := pod.Spec.Containers[0]
	startup, deadline := container.StartupProbe.PeriodSeconds*container.StartupProbe.FailureThreshold, *deployment.Spec.ProgressDeadlineSeconds
	if startup < 2*60*60 || deadline <= startup {
		t.Errorf("a start may take %d s and a rollout's step %d s, want two hours and more than that", startup, deadline)
	}
	isSharedMemory := func(volume corev1.Volume) bool {
		inMemory := volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumMemory
		return inMemory && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
			return mount.Name == volume.Name && mount.MountPath == "/dev/shm"
		})
	}
	if !slices.ContainsFunc(pod.Spec.Volumes, isSharedMemory) {
		t.Error("no memory volume is mounted at /dev/shm")
	}
}
