package driverpool

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// Nodes store the ID of their loaded driver. If the same spec gave another ID, upgrading the
// operator would drain every node and reload its driver.
func TestDriverIDIsStable(t *testing.T) {
	spec := newDriver("d").Spec
	plain := driverID(&spec, ubuntu)
	spec.Env = []corev1.EnvVar{{Name: "B", Value: "2"}, {Name: "A", Value: "1"}}
	compareWithGolden(t, "testdata/driver-ids.yaml", map[string]string{"plain": plain, "withEnv": driverID(&spec, ubuntu)})
}

// Running pods carry the hash of their template, so any change here makes them differ from their DaemonSet.
func TestPodTemplatesAreStable(t *testing.T) {
	builder := newDaemonSetBuilder("d")
	compareWithGolden(t, "testdata/driver-pod.yaml", builder.driverSet(ubuntu.poolName(), ubuntu).Spec.Template)
	compareWithGolden(t, "testdata/smd-pod.yaml", builder.smdSet().Spec.Template)
}

func compareWithGolden(t *testing.T, file string, value any) {
	t.Helper()
	got, err := yaml.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(file, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("%s differs; if that is intended, run the test with -update (-want +got):\n%s", file, diff)
	}
}
