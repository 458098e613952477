package chart_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

// tree is a values file, or a block of one.
type tree = map[string]any

func read(t *testing.T, path string, into any) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = yaml.Unmarshal(text, into)
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func encode(t *testing.T, values tree) string {
	t.Helper()
	text, err := yaml.Marshal(values)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// onBothHelms runs a test with the oldest and the newest Helm, whose validators and merges differ.
func onBothHelms(t *testing.T, test func(t *testing.T, template func(values string) (string, error))) {
	oldest, oldErr := tools.HelmRelease(t.Context(), tools.OldestHelm)
	newest, newErr := tools.Helm(t.Context())
	if oldErr != nil || newErr != nil {
		t.Fatal(oldErr, newErr)
	}
	for name, helm := range map[string]string{"oldest": oldest, "newest": newest} {
		t.Run(name, func(t *testing.T) {
			test(t, func(values string) (string, error) { return templateWith(t, helm, values, "--kube-version", "1.34.3") })
		})
	}
}

type schema struct {
	Ref                     string `json:"$ref"`
	Properties, Definitions map[string]schema
}

func TestEveryKeyHasEveryKey(t *testing.T) {
	var root schema
	var values tree
	read(t, "../../chart/values.schema.json", &root)
	read(t, "testdata/every-key.yaml", &values)
	checked := 0
	var check func(path string, s schema, values tree)
	check = func(path string, s schema, values tree) {
		// The other definitions are Kubernetes' own types.
		if s.Ref == "#/definitions/image" {
			s = root.Definitions["image"]
		}
		for name, child := range s.Properties {
			checked++
			if values[name] == nil {
				t.Errorf("every-key.yaml lacks %s", path+name)
			}
			block, _ := values[name].(tree)
			check(path+name+".", child, block)
		}
	}
	check("", root, values)
	if checked < 250 {
		t.Errorf("only %d keys were checked", checked)
	}
}

// emptied returns the defaults with each key at that depth, and each leaf above it, left empty.
func emptied(defaults tree, depth int, text any) tree {
	values := tree{}
	for name, value := range defaults {
		values[name] = nil
		switch value := value.(type) {
		case tree:
			if depth > 0 && len(value) > 0 {
				values[name] = emptied(value, depth-1, text)
			}
		case string, bool, float64:
			values[name] = text
		}
	}
	return values
}

func TestSavedFormsRenderTheSame(t *testing.T) {
	var defaults tree
	spelledOut := read(t, "../../chart/values.yaml", &defaults)
	every := read(t, "testdata/every-key.yaml", &tree{})
	onBothHelms(t, func(t *testing.T, template func(string) (string, error)) {
		same := func(clean string, forms map[string]string) {
			want, err := template(clean)
			if err != nil {
				t.Fatal(want)
			}
			for name, form := range forms {
				if got, _ := template(form); got != want {
					t.Errorf("%s changes the result (-want +got):\n%s", name, cmp.Diff(want, got))
				}
			}
		}
		same(every, map[string]string{"CRLF": strings.ReplaceAll(every, "\n", "\r\n"), "a BOM": "\ufeff" + every})

		complete := func(values tree) string {
			for block, set := range map[string]tree{"operator": {"image": tree{"repository": "npu", "tag": "v1"}}, "driver": {"enabled": true}} {
				given, _ := values[block].(tree)
				values[block] = tree{}
				maps.Copy(values[block].(tree), given)
				maps.Copy(values[block].(tree), set)
			}
			return encode(t, values)
		}
		var copied tree
		if err := yaml.Unmarshal([]byte(spelledOut), &copied); err != nil {
			t.Fatal(err)
		}
		same(complete(tree{}), map[string]string{
			"spelling the defaults out": complete(copied),
			"emptying the blocks":       complete(emptied(defaults, 0, nil)),
			"emptying their keys":       complete(emptied(defaults, 1, nil)),
			"emptying the next level":   complete(emptied(defaults, 2, nil)),
			"emptying every leaf":       complete(emptied(defaults, 9, nil)),
			`"" for every scalar`:       complete(emptied(defaults, 9, "")),
		})
	})
}

func TestMistakesAreNamed(t *testing.T) {
	onBothHelms(t, func(t *testing.T, template func(string) (string, error)) {
		for _, tc := range []struct{ values, want string }{
			{image + "devicePlugins: {enabled: true}", "devicePlugins"},
			{image + "podDefaults: {tolerations: [{key: a, efect: NoSchedule}]}", "efect"},
			{image + "driver: {enabled: true, instances: {a: {nodeSelector: {a: b}, image: {version: v1}}}}", "version"},
			{image + "  replicas: two", "replicas"},
			{image + "  logging: {level: loud}", "level"},
			{image + "agent: {resources: {limits: {memory: 1GB}}}", "memory"},
			{image + "uninstall: {force: maybe}", "force"},
			{image + "driver: {enabled: true, image: {tag: 3.10}}", "put it in quotes"},
			{image + "driver: {nodeAffinity: {a: b}}", "use driver.nodeSelector"},
			{image + "agent: {updateStrategy: {rollingUpdate: {maxSurge: 1}}}", "maxSurge must be 0"},
			{image + "agent: {updateStrategy: {rollingUpdate: {maxUnavailable: 0}}}", "must be more than 0"},
			{image + "devicePlugin: {updateStrategy: {rollingUpdate: {maxUnavailable: 0%}}}", "devicePlugin.updateStrategy.rollingUpdate.maxUnavailable must"},
			{image + "validator: {updateStrategy: {type: Recreate}}", "updateStrategy"},
			{image + "driver: {upgradePolicy: {podRestartTimeoutSeconds: 30m}}", "podRestartTimeoutSeconds"},
			{image + "containerToolkit: {refreshInterval: 50ms}", "100ms or more"},
			{image + "containerToolkit: {refreshInterval: 5}", "refreshInterval must be a duration"},
			{"operator: {image: {registry: docker.io, repository: rebellions/rbln-npu-operator, tag: v0.5.0}}", "the vendor's own image"},
			{`operator: {image: {registry: docker.io, repository: rebellions/rbln-npu-operator, tag: ""}}`, "the vendor's own image"},
		} {
			if out, err := template(tc.values); err == nil || !strings.Contains(out, tc.want) {
				t.Errorf("values %q: error %v, want %q in\n%.600s", tc.values, err, tc.want, out)
			}
		}
	})
}

func TestZeroSurvives(t *testing.T) {
	manifest := render(t, image+`  replicas: 0
  logging: {level: 0}
containerToolkit: {refreshInterval: 0}
driver: {enabled: true, imagePullSecrets: [], upgradePolicy: {maxParallelUpgrades: 0, npuPodDeletion: {timeoutSeconds: "0"}, drain: {timeoutSeconds: 0}}}`)
	controller := objects[appsv1.Deployment](t, manifest, "Deployment")[0].Spec
	if *controller.Replicas != 0 || !slices.Contains(controller.Template.Spec.Containers[0].Args, "--log-level=0") {
		t.Errorf("controller: %+v", controller)
	}
	spec := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec
	if upgrade := spec.Driver.UpgradePolicy; spec.ContainerToolkit.RefreshInterval != "0s" || *upgrade.MaxParallelUpgrades != 0 || *upgrade.PodDeletion.TimeoutSeconds != 0 || *upgrade.Drain.TimeoutSeconds != 0 {
		t.Errorf("policy: %+v", spec)
	}
	if secrets := objects[v1alpha1.RBLNDriver](t, manifest, "RBLNDriver")[0].Spec.ImagePullSecrets; len(secrets) > 0 {
		t.Errorf("pull secrets %v", secrets)
	}
}

func TestEveryKeyReachesTheController(t *testing.T) {
	controller := objects[appsv1.Deployment](t, render(t, read(t, "testdata/every-key.yaml", &tree{})), "Deployment")[0]
	pod := controller.Spec.Template.Spec
	if controller.Name != "acme-controller-manager" || *pod.SecurityContext.RunAsUser != 4321 || pod.Containers[0].Resources.Limits.Memory().String() != "300Mi" {
		t.Errorf("controller: %+v", controller)
	}
	if diff := cmp.Diff([]string{"--log-level=2", "--log-format=console", "--log-time-encoding=iso8601", "--log-devel=true", "--metrics-bind-address=:9443", "--admission-port=10443"}, pod.Containers[0].Args); diff != "" {
		t.Errorf("arguments (-want +got):\n%s", diff)
	}
}

func TestOlderKeys(t *testing.T) {
	policy := objects[v1beta1.RBLNClusterPolicy](t, render(t, image+`
podDefaults: {priorityClassName: new}
daemonsets: {priorityClassName: old, tolerations: [{key: old}]}
rblnDaemon: {enabled: true}
nfd: {enabled: "false"}`), "RBLNClusterPolicy")[0]
	if pods := policy.Spec.PodDefaults; pods.PriorityClassName != "new" || len(pods.Tolerations) != 1 {
		t.Errorf("podDefaults: %+v", pods)
	}
	if unused := policy.Annotations["rebellions.ai/unused-values"]; unused != "rblnDaemon" {
		t.Errorf("unused values: %s", unused)
	}
}
