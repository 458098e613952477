package chart_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

func podsOf(t *testing.T, manifest string) (pods []corev1.PodTemplateSpec) {
	t.Helper()
	for _, job := range objects[batchv1.Job](t, manifest, "Job") {
		pods = append(pods, job.Spec.Template)
	}
	return append(pods, objects[appsv1.Deployment](t, manifest, "Deployment")[0].Spec.Template)
}

func TestEveryPodTakesLabelsAndAnnotations(t *testing.T) {
	const values = image + `
commonLabels: {team: ml, tier: any, app.kubernetes.io/name: theirs}
podLabels: {tier: pod, control-plane: theirs}
podAnnotations: {owner: platform}
uninstall: {argoCD: true}`
	manifest := render(t, values)
	canary := objects[appsv1.Deployment](t, render(t, values, "--set=canary.node=bird,devicePlugin.enabled=true"), "Deployment")[0]
	for _, pod := range append(podsOf(t, manifest), canary.Spec.Template) {
		theirs := pod.Labels["team"] == "ml" && pod.Labels["tier"] == "pod" && pod.Annotations["owner"] == "platform"
		if !theirs || pod.Labels["app.kubernetes.io/name"] != "rbln-npu-operator" || pod.Labels["control-plane"] == "theirs" {
			t.Errorf("the pod of %s has %v and %v", pod.Spec.Containers[0].Name, pod.Labels, pod.Annotations)
		}
	}
	policy := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0]
	onNodes := policy.Spec.PodDefaults
	if policy.Labels["tier"] != "any" || len(onNodes.Labels) != 2 || onNodes.Labels["tier"] != "pod" || len(onNodes.Annotations) != 1 {
		t.Errorf("the policy has the labels %v, and gives pods %+v", policy.Labels, onNodes)
	}
}

func TestChartIsADependency(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	parent := t.TempDir()
	if err := os.CopyFS(filepath.Join(parent, "charts", "rbln-npu-operator"), os.DirFS("../../chart")); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"Chart.yaml": `{apiVersion: v2, name: platform, version: 1.0.0,
  dependencies: [{name: rbln-npu-operator, version: "*", alias: npu, condition: npu.enabled}]}`,
		"values.yaml": `
global: {imageRegistry: mirror.test, imagePullSecrets: [one, {name: two}]}
npu:
  enabled: true
  driver: {enabled: true}
  operator: {image: {registry: registry.test, repository: npu/operator, digest: "` + digest + `"}}`,
	} {
		if err := os.WriteFile(filepath.Join(parent, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	helm, err := tools.Helm(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), helm, "template", "platform", parent)
	command.Env = []string{"HOME=" + t.TempDir()}
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("helm template: %v\n%s", err, out)
	}
	for _, pod := range podsOf(t, string(out)) {
		if got := pod.Spec.Containers[0].Image; got != "mirror.test/npu/operator@"+digest || len(pod.Spec.ImagePullSecrets) != 2 {
			t.Errorf("a pod pulls %s with %v", got, pod.Spec.ImagePullSecrets)
		}
	}
	driver := objects[v1alpha1.RBLNDriver](t, string(out), "RBLNDriver")[0].Spec
	if driver.Registry != "mirror.test" || driver.SMD.Registry != "mirror.test" {
		t.Errorf("the driver comes from %s, and RSMD from %s", driver.Registry, driver.SMD.Registry)
	}
}
