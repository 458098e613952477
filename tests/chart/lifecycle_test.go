package chart_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestCRDHook(t *testing.T) {
	manifest := render(t, image+`  imagePullSecrets: [a]
  tolerations: [{key: controller, operator: Exists}]
podDefaults: {tolerations: [{key: npu, operator: Exists}]}
nameOverride: acme
crds:
  upgrade:
    imagePullSecrets: [{name: b}, a]
    tolerations: [{key: hook, operator: Exists}]
    resources: {limits: {memory: 99Mi}}
    logging: {level: debug, format: text}
`)
	jobs := objects[batchv1.Job](t, manifest, "Job")
	if len(jobs) != 1 {
		t.Fatalf("%d Jobs are rendered without a cluster: kubectl apply would run an uninstall hook", len(jobs))
	}
	pod := jobs[0].Spec.Template.Spec
	got := []string{jobs[0].Name, jobs[0].Annotations["helm.sh/hook"], strings.Join(pod.Containers[0].Args, " "), pod.Containers[0].Resources.Limits.Memory().String()}
	for _, toleration := range pod.Tolerations {
		got = append(got, toleration.Key)
	}
	if diff := cmp.Diff([]string{
		"acme-crd-upgrade", "pre-install,pre-upgrade", "apply-crds --log-level=debug --log-format=text", "99Mi",
		"node.kubernetes.io/unschedulable", "rebellions.ai/npu-driver-upgrade", "rebellions.ai/npu-agent-restart",
		"rebellions.ai/npu-reserved", "rebellions.ai/npu-not-ready",
		"hook", "controller", "npu",
	}, got) + cmp.Diff([]corev1.LocalObjectReference{{Name: "b"}, {Name: "a"}}, pod.ImagePullSecrets); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestGitOpsRendering(t *testing.T) {
	args := []string{"-f", "testdata/every-key.yaml", "--include-crds", "--set", "crds.upgrade.enabled=false"}
	manifest := render(t, "", args...)
	if strings.Contains(manifest, "helm.sh/hook") {
		t.Error("a hook is rendered")
	}
	for range 3 {
		if diff := cmp.Diff(manifest, render(t, "", args...)); diff != "" {
			t.Fatalf("two renderings differ:\n%s", diff)
		}
	}
}

func TestOpenShift(t *testing.T) {
	if strings.Contains(render(t, image), "securitycontextconstraints") {
		t.Error("a constraint is granted on plain Kubernetes")
	}
	manifest := render(t, image, "--api-versions", "security.openshift.io/v1", "--show-only", "templates/openshift.yaml")
	role, binding := objects[rbacv1.Role](t, manifest, "Role")[0], objects[rbacv1.RoleBinding](t, manifest, "RoleBinding")[0]
	got := []string{binding.RoleRef.Name}
	for _, subject := range binding.Subjects {
		got = append(got, subject.Namespace+"/"+subject.Name)
	}
	if diff := cmp.Diff([]string{role.Name, "npu/rbln-node", "npu/rbln-driver", "npu/rbln-smd"}, got) + cmp.Diff([]rbacv1.PolicyRule{{
		APIGroups: []string{"security.openshift.io"}, Resources: []string{"securitycontextconstraints"}, ResourceNames: []string{"privileged"}, Verbs: []string{"use"},
	}}, role.Rules); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestHandBack(t *testing.T) {
	for value, want := range map[string]bool{"'True'": true, "'false'": false} {
		manifest := render(t, image+"handBack: "+value)
		for _, text := range []string{"--hand-back", "deletecollection"} {
			if strings.Contains(manifest, text) != want {
				t.Errorf("handBack: %s: want %s to be rendered: %t", value, text, want)
			}
		}
	}
}
