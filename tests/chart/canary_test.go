package chart_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

func TestCanaryRendersNothingOfAFullInstall(t *testing.T) {
	var values tree
	full := objects[v1beta1.RBLNClusterPolicy](t, render(t, read(t, "testdata/every-key.yaml", &values)), "RBLNClusterPolicy")[0]
	values["canary"] = tree{"node": " NPU-1 "}
	onBothHelms(t, func(t *testing.T, template func(string) (string, error)) {
		manifest, err := template(encode(t, values))
		if err != nil {
			t.Fatalf("%v\n%s", err, manifest)
		}
		var sources []string
		for _, match := range regexp.MustCompile(`(?m)^# Source: .*/(.*)$`).FindAllStringSubmatch(manifest, -1) {
			if match[1] != "agent-admission.yaml" { // which depends on the Kubernetes that Helm assumes
				sources = append(sources, match[1])
			}
		}
		slices.Sort(sources)
		if diff := cmp.Diff([]string{"agent-rbac.yaml", "canary-rbac.yaml", "canary.yaml"}, slices.Compact(sources)); diff != "" {
			t.Errorf("templates (-want +got):\n%s", diff)
		}
		objects[appsv1.Deployment](t, manifest, "Deployment")
		data := objects[corev1.ConfigMap](t, manifest, "ConfigMap")[0].Data
		var spec v1beta1.RBLNClusterPolicySpec
		if err := yaml.UnmarshalStrict([]byte(data["spec"]), &spec); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(full.Spec, spec); diff != "" || data["node"] != "npu-1" {
			t.Errorf("node %q, spec (-policy +canary):\n%s", data["node"], diff)
		}
	})
}

func TestCanaryNeverGuessesTheAPI(t *testing.T) {
	if out, err := template(t, image+"canary: {node: npu-1}"); err == nil || !strings.Contains(out, "set devicePlugin.enabled=true or draKubeletPlugin.enabled=true") {
		t.Errorf("%v\n%s", err, out)
	}
}
