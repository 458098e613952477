// Package chart_test checks what Helm renders from the chart without a cluster.
package chart_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

const image = "operator:\n  image: {registry: registry.test, repository: npu/operator, tag: v1}\n"

func template(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	helm, err := tools.Helm(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return templateWith(t, helm, values, args...)
}

func templateWith(t *testing.T, helm, values string, args ...string) (string, error) {
	t.Helper()
	home := t.TempDir()
	file := filepath.Join(home, "values.yaml")
	if err := os.WriteFile(file, []byte(values), 0o600); err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), helm, append([]string{"template", "rbln-npu-operator", "../../chart", "-n", "npu", "-f", file}, args...)...)
	command.Env = []string{"HOME=" + home}
	var messages strings.Builder
	command.Stderr = &messages
	out, err := command.Output()
	if err != nil {
		return messages.String(), err
	}
	return string(out), nil
}

func render(t *testing.T, values string, args ...string) string {
	t.Helper()
	out, err := template(t, values, args...)
	if err != nil {
		t.Fatalf("helm template: %v\n%s", err, out)
	}
	return out
}

// objects decodes the objects of one kind, and fails on a field that T lacks.
func objects[T any](t *testing.T, manifest, kind string) []T {
	t.Helper()
	var found []T
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind+"\n") {
			var object T
			if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
				t.Fatalf("%v\n%s", err, document)
			}
			found = append(found, object)
		}
	}
	if len(found) == 0 {
		t.Fatalf("no %s in\n%s", kind, manifest)
	}
	return found
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct{ values, want string }{
		{"", "operator.image is not set"},
		{"operator:\n", "operator.image is not set"},
		{"operator: {image: {repository: npu}}", "operator.image is not set"},
		{"operator: {image: {repository: npu, tag: 1.10}}", "put it in quotes"},
		{image + "  imagePullSecrets: [{name: regcred}]", "imagePullSecrets"},
		{image + "podDefaults: {labels: {release: 1.10}}", "podDefaults.labels: the value of release"},
		{image + "devicePlugin: {enabled: true}\ndraKubeletPlugin: {enabled: 'True'}", "are both true"},
		{image + "devicePlugin: {useGenericResourceName: 0}", "useGenericResourceName"},
		{image + "devicePlugin: {otlpEndpoint: collector}", "must be host:port"},
		{image + "devicePlugin: {otlpEndpoint: 4317}", "must be host:port"},
		{image + "devicePlugin: {otlpEndpoint: 'grpc://collector:4317'}", "must be host:port"},
		{image + "agent: {env: {A: b}}", "env"},
		{image + "agent: {env: [{value: b}]}", "agent.env is a list of variables"},
		{image + "agent: {env: [A=b]}", "env"},
		{image + "agent: {env: [{name: RATIO, value: 0.10}]}", "agent.env: the value of RATIO"},
		{image + "health: {eviction: {after: 300}}", "health.eviction.after must be a duration"},
		{image + "health: {eviction: {after: 0}}", "health.eviction.after must be a duration"},
		{image + "health: {eviction: {after: -5m}}", "health.eviction.after must be a duration"},
		{image + "health: {eviction: {after: 1d}}", "health.eviction.after must be a duration"},
		{image + "health: {eviction: true}", "eviction"},
		{image + "health: {eviction: {enabled: 1}}", "enabled"},
		{image + "health: {removeStartupTaint: maybe}", "removeStartupTaint"},
		{image + "workloadType: vm-passthrough", "needs vfioManager.enabled=true"},
		{image + "workloadType: vm-passthrough\nvfioManager: {enabled: true}\ndevicePlugin: {enabled: true}", "needs sandboxDevicePlugin.enabled=true, or DRA"},
		{image + "draKubeletPlugin: {enabled: maybe}", "draKubeletPlugin"},
	} {
		if out, err := template(t, tc.values); err == nil || !strings.Contains(out, tc.want) {
			t.Errorf("values %q: error %v, want %q in\n%s", tc.values, err, tc.want, out)
		}
	}
}

func TestValuesReachThePolicy(t *testing.T) {
	manifest := render(t, image+`
podDefaults: {labels: {gpu: false}, annotations: {note: "a: b"}, tolerations: [{operator: Exists}], priorityClassName: high}
deviceClasses: {perFamily: true}
health: {eviction: {enabled: "True", force: "true", after: " 1H 30m"}, removeStartupTaint: true}
agent: {env: [{name: A, value: true}, {name: B, value: null}, {name: C, valueFrom: {secretKeyRef: {name: s, key: k}}}]}
devicePlugin: {enabled: true, useGenericResourceName: false, otlpEndpoint: " [::1]:4317 ", kubeletDevicePluginsDirectoryPath: /k/d, kubeletPodResourcesDirectoryPath: /k/o}
draKubeletPlugin: {enabled: "False", driverName: npu.example.com, healthcheckPort: 0, kubeletRegistrarDirectoryPath: /k/r, kubeletPluginsDirectoryPath: /k/p}
`)
	var want v1beta1.RBLNClusterPolicySpec
	if err := yaml.UnmarshalStrict([]byte(`
workloadType: container
podDefaults: {labels: {gpu: "false"}, annotations: {note: "a: b"}, tolerations: [{operator: Exists}], priorityClassName: high}
deviceClasses: {perFamily: true}
health: {eviction: {enabled: true, force: true, after: 90m}, removeStartupTaint: true}
agent:
  env: [{name: A, value: "true"}, {name: B}, {name: C, valueFrom: {secretKeyRef: {name: s, key: k}}}]
containerToolkit: {enabled: true, refreshInterval: 5s}
npuFeatureDiscovery: {enabled: true}
validator: {driver: {env: []}, toolkit: {env: []}}
metricsExporter: {enabled: true}
sandboxDevicePlugin: {enabled: false}
vfioManager: {enabled: false}
driver:
  upgradePolicy: {maxParallelUpgrades: 1, waitForCompletion: {}, podDeletion: {timeoutSeconds: 300}, drain: {timeoutSeconds: 300}, reboot: {}}
devicePlugin: {enabled: true, useGenericResourceName: false, otlpEndpoint: "[::1]:4317", kubeletDevicePluginsDirectoryPath: /k/d, kubeletPodResourcesDirectoryPath: /k/o}
draKubeletPlugin: {enabled: false, driverName: npu.example.com, healthcheckPort: 0, kubeletRegistrarDirectoryPath: /k/r, kubeletPluginsDirectoryPath: /k/p}
`), &want); err != nil {
		t.Fatal(err)
	}
	want.Driver.UpgradePolicy = &v1beta1.UpgradePolicy{
		MaxParallelUpgrades: new(int32(1)), WaitForCompletion: &v1beta1.WaitForCompletion{}, Reboot: &v1beta1.Reboot{},
		PodDeletion: &v1beta1.PodDeletion{TimeoutSeconds: new(int32(300))}, Drain: &v1beta1.Drain{TimeoutSeconds: new(int32(300))},
	}
	if diff := cmp.Diff(want, objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec); diff != "" {
		t.Errorf("policy (-want +got):\n%s", diff)
	}
	if strings.Contains(manifest, "npu.rebellions.ai") {
		t.Error("the default driver name is still rendered")
	}
}

func TestDeviceConfigManagerTurnsOnPassthrough(t *testing.T) {
	const vms = image + "workloadType: vm-passthrough\ndeviceConfigManager: "
	spec := objects[v1beta1.RBLNClusterPolicy](t, render(t, vms+"{enabled: 'True'}"), "RBLNClusterPolicy")[0].Spec
	if !spec.DeviceConfigManager.Enabled || *spec.VFIOManager.Enabled {
		t.Errorf("policy: %+v", spec)
	}
	if out, err := template(t, vms+"{enabled: 'false'}"); err == nil || !strings.Contains(out, "or deviceConfigManager.enabled=true") {
		t.Errorf("without either manager: error %v in\n%.600s", err, out)
	}
}

func TestUntidyValuesFiles(t *testing.T) {
	want := render(t, image)
	if got := render(t, "\ufeff"+strings.ReplaceAll(image+"agent:\nhealth:\npodDefaults:\ndeviceClasses:\nadmissionPolicy:\ndriver:\nworkloadType:\n", "\n", "\r\n")); got != want {
		t.Errorf("a BOM, CRLF and empty blocks change the result:\n%s", cmp.Diff(want, got))
	}
	for _, manifest := range []string{want, render(t, image+"devicePlugin:\ndraKubeletPlugin:\n")} {
		spec := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec
		if spec.DRAKubeletPlugin.Enabled != nil || spec.DevicePlugin.Enabled != nil || !*spec.DevicePlugin.UseGenericResourceName {
			t.Errorf("defaults: %+v, %+v", spec.DevicePlugin, spec.DRAKubeletPlugin)
		}
	}
}

func TestHealthDefaults(t *testing.T) {
	manifest := render(t, image)
	health := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec.Health
	if !*health.Eviction.Enabled || health.Eviction.Force || health.RemoveStartupTaint || health.Eviction.After.Minutes() != 5 {
		t.Errorf("defaults: %+v", health)
	}
	// helm upgrade --reuse-values gives the templates an earlier chart's values, which lack force.
	for _, off := range []string{"false", `"False"`} {
		manifest = render(t, image+"health: {eviction: {force: null, enabled: "+off+"}}")
		eviction := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec.Health.Eviction
		if *eviction.Enabled || eviction.Force {
			t.Errorf("enabled: %s gave %+v", off, eviction)
		}
	}
	manifest = render(t, image+"  tolerations: [{key: own}]\nhealth: {removeStartupTaint: true}")
	got := objects[appsv1.Deployment](t, manifest, "Deployment")[0].Spec.Template.Spec.Tolerations
	if len(got) != 5 || got[1].Key != "rebellions.ai/npu-agent-restart" || got[2].Key != "rebellions.ai/npu-reserved" || got[3].Key != "own" ||
		got[4].Key != v1beta1.StartupTaint || got[4].Operator != "Exists" {
		t.Errorf("the controller tolerates %v", got)
	}
}

func TestOTLPEndpoints(t *testing.T) {
	for _, endpoint := range []string{"collector.monitoring:4317", "https://collector", "HTTP://user:secret@10.0.0.1:4317/"} {
		manifest := render(t, image, "--set-string", "devicePlugin.otlpEndpoint="+endpoint)
		if got := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec.DevicePlugin.OTLPEndpoint; got != endpoint {
			t.Errorf("%s became %q", endpoint, got)
		}
	}
}

func TestController(t *testing.T) {
	manifest := render(t, image+"  replicas: 2\n  imagePullSecrets: [a, b]\n  tolerations: [{operator: Exists}]\n", "--set", "operator.image.tag=20261225")
	deployment := objects[appsv1.Deployment](t, manifest, "Deployment")[0]
	pod := deployment.Spec.Template.Spec
	container := pod.Containers[0]
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	const reference = "registry.test/npu/operator:20261225"
	if diff := cmp.Diff(map[string]string{
		"OPERATOR_NAMESPACE": "npu", "AGENT_IMAGE": reference, "AGENT_IMAGE_PULL_POLICY": "IfNotPresent", "AGENT_IMAGE_PULL_SECRETS": "a,b",
	}, env); diff != "" {
		t.Errorf("environment (-want +got):\n%s", diff)
	}
	if container.Image != reference || *deployment.Spec.Replicas != 2 || len(pod.ImagePullSecrets) != 2 || len(pod.Tolerations) != 4 {
		t.Errorf("values did not arrive: %+v", deployment.Spec)
	}
	security := container.SecurityContext
	if !*pod.SecurityContext.RunAsNonRoot || pod.SecurityContext.SeccompProfile.Type != "RuntimeDefault" ||
		!*security.ReadOnlyRootFilesystem || *security.AllowPrivilegeEscalation || security.Capabilities.Drop[0] != "ALL" {
		t.Errorf("not restricted: %+v, %+v", pod.SecurityContext, security)
	}
}

func TestRBACHasNoWildcardsAndNoClusterWideSecrets(t *testing.T) {
	manifest := render(t, image)
	for _, role := range slices.Concat(objects[rbacv1.Role](t, manifest, "ClusterRole"), objects[rbacv1.Role](t, manifest, "Role")) {
		for _, rule := range role.Rules {
			if text := strings.Join(slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), " "); strings.Contains(text, "*") || role.Kind == "ClusterRole" && strings.Contains(text, "secrets") {
				t.Errorf("%s %s allows %s", role.Kind, role.Name, text)
			}
		}
	}
}

func TestAdmissionPolicyOffline(t *testing.T) {
	for _, tc := range []struct {
		version, values string
		want            bool
	}{
		{"1.20.3", "", false},
		{"1.29.4", "", false},
		{"v1.30.0-eks-1", "", true},
		{"1.37.2", "admissionPolicy: {enabled: false}", false},
		{"1.20.3", "admissionPolicy: {enabled: true}", true},
	} {
		if got := strings.Contains(render(t, image+tc.values, "--kube-version", tc.version), "kind: ValidatingAdmissionPolicy"); got != tc.want {
			t.Errorf("%+v: rendered = %t", tc, got)
		}
	}
}
