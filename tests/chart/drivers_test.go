package chart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

const drivers = image + "driver:\n  enabled: true\n  "

func TestDriverRefusals(t *testing.T) {
	for _, tc := range []struct{ values, want string }{
		{image + "driver: {instances: {a: {nodeSelector: {a: b}}}}", "needs driver.enabled=true"},
		{drivers + "deployDefault: false", "no driver would be installed"},
		{drivers + "deployDefault: false\n  instances: {atom: null}", "no driver would be installed"},
		{drivers + "image: {tag: 3.10}", "driver.image.tag was read as a number"},
		{drivers + "image: {tag: 'a b'}", "driver.image.tag must be a release"},
		{drivers + "image: {version: '3'}", "'/driver/image': additional properties 'version'"},
		{drivers + "smd: {image: {tag: '3'}}", "'/driver/smd/image': additional properties 'tag'"},
		{drivers + "imagePullSecrets: [{name: a}]", "'/driver/imagePullSecrets/0': got object, want string"},
		{drivers + "imagePullSecrets: a", "'/driver/imagePullSecrets': got string"},
		{drivers + "nodeSelector: {rebellions.ai/npu.deploy.driver: 'true'}", "select on another label"},
		{drivers + "instances: [a]", "'/driver/instances': got array"},
		{drivers + "instances: {A: {nodeSelector: {a: b}}}", "lower-case"},
		{drivers + "instances: {" + strings.Repeat("a", 41) + ": {nodeSelector: {a: b}}}", "at most 40"},
		{drivers + "instances: {a: {image: {tag: '3'}}}", "driver.instances.a needs a nodeSelector"},
		{drivers + "instances: {a: {nodeSelector: {rebellions.ai/npu.driver.owner: a}}}", "select on another label"},
		{drivers + "instances: {a: {nodeSelector: {os: 22.10}}}", "put it in quotes"},
		{drivers + "instances: {a: {nodeSelector: {a: b}, image: {tag: 3.0}}}", "driver.instances.a.image.tag was read as a number"},
		{drivers + "instances: {a: {nodeSelector: {a: b}, upgradePolicy: {}}}", "'/driver/instances/a': additional properties 'upgradePolicy'"},
		{drivers + "upgradePolicy: {podDeletion: {force: true}}", "additional properties 'podDeletion'"},
		{drivers + "upgradePolicy: {drain: {enabled: true}}", "'/driver/upgradePolicy/drain': additional properties 'enabled'"},
		{drivers + "upgradePolicy: {drain: {podSelector: {a: b}}}", "'/driver/upgradePolicy/drain/podSelector': got object"},
		{drivers + "upgradePolicy: {maxParallelUpgrades: -1}", "'/driver/upgradePolicy/maxParallelUpgrades': minimum"},
		{drivers + "upgradePolicy: {drain: {timeoutSeconds: 99999999999}}", "'/driver/upgradePolicy/drain/timeoutSeconds': maximum"},
		{drivers + "upgradePolicy: {drain: {timeoutSeconds: 5m}}", "'/driver/upgradePolicy/drain/timeoutSeconds': '5m'"},
	} {
		if out, err := template(t, tc.values); err == nil || !strings.Contains(out, tc.want) {
			t.Errorf("values %q: error %v, want %q in\n%s", tc.values, err, tc.want, out)
		}
	}
}

func TestValuesReachTheDrivers(t *testing.T) {
	values := drivers + `image: {registry: mirror.test, tag: "3.10", pullPolicy: Always}
  smd: {image: {repository: npu/smd}}
  manager: {image: {tag: v0.2.2}}
  nodeSelector: {npu: true}
  tolerations: [{operator: Exists}]
  annotations: {a: base, b: base}
  env: [{name: A, value: true}]
  priorityClassName: high
  resources: {limits: {cpu: 0.5, memory: 1073741824}}
  instances:
    lab:
      nodeSelector: {team: lab}
      image: {repository: npu/driver, registry: }
      imagePullSecrets: []
      tolerations: []
      annotations: {b: lab}
      env:
      resources: {limits: {cpu: 2}}
  upgradePolicy:
    autoUpgrade: "True"
    maxParallelUpgrades: 0
    waitForCompletion: {podSelector: "app in (a, b)", timeoutSeconds: 2592000}
    npuPodDeletion: {force: true, deleteEmptyDirData: true, timeoutSeconds: 0}
    drain: {enable: true, force: true, deleteEmptyDirData: true, podSelector: a=b, timeoutSeconds: "0"}
    reboot: {enable: true, rebootTimeoutSeconds: 600, image: {version: v1.0.0}}
`
	const tag = "driver.instances.lab.image.tag=4"
	manifest := render(t, values, "--set", tag)
	var want struct {
		Drivers map[string]v1alpha1.RBLNDriverSpec
		Policy  v1beta1.UpgradePolicy
	}
	if err := yaml.UnmarshalStrict([]byte(`
drivers:
  rbln-driver: {registry: mirror.test, image: rebellions/rbln-driver, version: "3.10", imagePullPolicy: Always, imagePullSecrets: [drivercred],
    smd: {registry: repo.rebellions.ai, image: npu/smd}, nodeSelector: {npu: "true"}, tolerations: [{operator: Exists}], annotations: {a: base, b: base},
    env: [{name: A, value: "true"}], priorityClassName: high, resources: {limits: {cpu: 500m, memory: 1Gi}}}
  rbln-driver-lab: {registry: mirror.test, image: npu/driver, version: "4", imagePullPolicy: Always,
    smd: {registry: repo.rebellions.ai, image: npu/smd}, nodeSelector: {team: lab}, annotations: {a: base, b: lab},
    env: [{name: A, value: "true"}], priorityClassName: high, resources: {limits: {cpu: 2, memory: 1Gi}}}
policy:
  autoUpgrade: true
  maxParallelUpgrades: 0
  waitForCompletion: {podSelector: "app in (a, b)", timeoutSeconds: 2592000}
  podDeletion: {force: true, deleteEmptyDirData: true, timeoutSeconds: 0}
  drain: {enable: true, force: true, deleteEmptyDirData: true, podSelector: a=b, timeoutSeconds: 0}
  reboot: {enable: true, rebootTimeoutSeconds: 600}
`), &want); err != nil {
		t.Fatal(err)
	}
	got := map[string]v1alpha1.RBLNDriverSpec{}
	for _, driver := range objects[v1alpha1.RBLNDriver](t, manifest, "RBLNDriver") {
		got[driver.Name] = driver.Spec
	}
	if diff := cmp.Diff(want.Drivers, got); diff != "" {
		t.Errorf("drivers (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(&want.Policy, objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec.Driver.UpgradePolicy); diff != "" {
		t.Errorf("upgrade policy (-want +got):\n%s", diff)
	}
	if left := objects[v1alpha1.RBLNDriver](t, render(t, values, "--set", "driver.deployDefault=false"), "RBLNDriver"); len(left) != 1 || left[0].Name != "rbln-driver-lab" {
		t.Errorf("without the default: %v", left)
	}
	if strings.Contains(render(t, image), "kind: RBLNDriver") {
		t.Error("a driver is installed by default")
	}
}

func TestFamilyInstances(t *testing.T) {
	const family, fallback = "rebellions.ai/npu.family", "rbln-driver 3.2.2 map[]"
	const atom, rebel = "rbln-driver-atom 3.4.1 map[" + family + ":atom]", "rbln-driver-rebel100 3.7.0 map[" + family + ":rebel100]"
	onBothHelms(t, func(t *testing.T, template func(string) (string, error)) {
		for _, tc := range []struct {
			values string
			want   []string
		}{
			{drivers, []string{fallback}},
			{drivers + "instances: {atom: {image: {tag: 3.4.1}}, rebel100: {image: {tag: 3.7.0}}}", []string{fallback, atom, rebel}},
			{drivers + "instances: {atom: {image: {tag: 3.4.1}}, rebel100: null}\n  deployDefault: false", []string{atom}},
			{drivers + "instances: {atom: null, rebel100: null, lab: null}", []string{fallback}},
			{drivers + "instances: {atom: {nodeSelector: {team: a}}}", []string{fallback, "rbln-driver-atom 3.2.2 map[team:a]"}},
			{image + "driver: {instances: {atom: {nodeSelector: {" + family + ": atom}}, rebel100: {image: {tag: 3.7.0}}}}", nil},
		} {
			manifest, err := template(tc.values)
			if err != nil {
				t.Errorf("values %q: %s", tc.values, manifest)
				continue
			}
			var got []string
			if strings.Contains(manifest, "\nkind: RBLNDriver\n") {
				for _, driver := range objects[v1alpha1.RBLNDriver](t, manifest, "RBLNDriver") {
					got = append(got, fmt.Sprint(driver.Name, " ", driver.Spec.Version, " ", driver.Spec.NodeSelector))
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("values %q (-want +got):\n%s", tc.values, diff)
			}
		}
	})
}

func TestPodRestartTimeout(t *testing.T) {
	for given, want := range map[string]*int32{"": nil, "0": new(int32(0)), `"600"`: new(int32(600)), "2592000": new(int32(2592000))} {
		manifest := render(t, drivers+"upgradePolicy: {podRestartTimeoutSeconds: "+given+"}")
		got := objects[v1beta1.RBLNClusterPolicy](t, manifest, "RBLNClusterPolicy")[0].Spec.Driver.UpgradePolicy.PodRestartTimeoutSeconds
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%q (-want +got):\n%s", given, diff)
		}
	}
}

func TestSecretsAreReadOnlyForTheImageCheck(t *testing.T) {
	for values, want := range map[string]string{image: "Role get", image + "  driverImageCheck: false": ""} {
		manifest := render(t, values)
		var got []string
		for _, role := range slices.Concat(objects[rbacv1.Role](t, manifest, "ClusterRole"), objects[rbacv1.Role](t, manifest, "Role")) {
			for _, rule := range role.Rules {
				if slices.Contains(rule.Resources, "secrets") && !slices.Equal(rule.ResourceNames, []string{"rbln-admission"}) {
					got = append(append(got, role.Kind), rule.Verbs...)
				}
			}
		}
		if off := strings.Contains(manifest, "DRIVER_IMAGE_CHECK"); strings.Join(got, " ") != want || off != (want == "") {
			t.Errorf("values %q: rights on Secrets %v, check off = %t", values, got, off)
		}
	}
}
