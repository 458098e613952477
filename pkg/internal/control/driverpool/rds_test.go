package driverpool

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

func TestOnlyListedDrivesAreBound(t *testing.T) {
	rds := v1beta1.RDS{Enabled: true, DeviceSelection: []v1beta1.RDSNode{
		{NodeName: " Listed ", TargetBDFs: []string{"0000:0B:00.0\r", "0000:08:00.0", "0000:08:00.0"}},
		{NodeName: "other", TargetBDFs: []string{"0000:09:00.0"}}, {NodeName: "empty"},
	}}
	driver := v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "driver", UID: "uid"}}
	builder := daemonSetBuilder{driver: &driver, defaults: &v1beta1.PodDefaults{}}
	pools := map[string]string{}
	for name, test := range map[string]struct {
		node, label, family string
		off                 bool
		file, problem       string
	}{
		"listed":         {node: "listed", label: "true", family: "rebel100", file: "TARGET_BDFS=\"0000:08:00.0 0000:0b:00.0\"\n"},
		"other drives":   {node: "other", label: "True", family: "rebel100", file: "TARGET_BDFS=\"0000:09:00.0\"\n"},
		"no entry":       {node: "unlisted", label: "true", family: "rebel100", problem: "lists none"},
		"an empty entry": {node: "empty", label: "true", family: "rebel100", problem: "lists none"},
		"no label":       {node: "listed", family: "rebel100"},
		"turned off":     {node: "listed", label: "true", family: "rebel100", off: true},
		"ATOM":           {node: "listed", label: "true", family: "atom", problem: "family rebel100"},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: test.node, Labels: map[string]string{
			config.PresentLabel: "true", config.CountLabel: "0", config.RDSLabel: test.label,
		}}}
		node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot", KernelVersion: "6.8.0"}
		report := &v1alpha1.RBLNNode{Status: v1alpha1.RBLNNodeStatus{
			BootID: "boot", Family: test.family, OS: v1alpha1.NodeOS{ID: "ubuntu", VersionID: "24.04"},
			Driver: v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere},
		}}
		rds.Enabled = !test.off
		decided := assign(node, report, []v1alpha1.RBLNDriver{driver}, &rds, func(string, string, platform) bool { return false })
		template := builder.driverSet(decided.pool, decided.record.Platform).Spec.Template
		binds := slices.ContainsFunc(template.Spec.Containers[0].Env, func(variable corev1.EnvVar) bool { return variable.Name == rdsVariable })
		file := template.Annotations[rdsAnnotation]
		if file != test.file || binds != (file != "") || strings.HasSuffix(decided.pool, "-rds") != binds {
			t.Errorf("%s: pool %s has the file %q, and binds: %t", name, decided.pool, file, binds)
		}
		if before, seen := pools[decided.pool]; seen && before != file {
			t.Errorf("%s: pool %s is for both %q and %q", name, decided.pool, before, file)
		}
		pools[decided.pool] = file
		if problem := decided.rdsProblem; (problem != nil) != (test.problem != "") || problem != nil && !strings.Contains(problem.Error(), test.problem) {
			t.Errorf("%s: the problem is %v, want %q", name, problem, test.problem)
		}
	}
}

func TestAChangedListStopsTheContainer(t *testing.T) {
	const line = `TARGET_BDFS="0000:08:00.0"`
	file := filepath.Join(t.TempDir(), "conf")
	for content, starts := range map[string]bool{line + "\n": true, "": false, `TARGET_BDFS="0000:09:00.0"` + "\n": false} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		script := exec.CommandContext(t.Context(), "sh", "-c", strings.Replace(checkBinding, rdsFile, file, 1))
		script.Env = []string{rdsLineVariable + "=" + line}
		if out, err := script.CombinedOutput(); (err == nil) != starts {
			t.Errorf("with the file %q, the check gave %v: %s", content, err, out)
		}
	}
}

func TestBindingCannotBeTurnedOnByHand(t *testing.T) {
	driver := &v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "driver"}}
	driver.Spec.Version, driver.Spec.Image, driver.Spec.SMD.Image = "3.7.0", "rbln-driver", "rbln-smd"
	driver.Spec.Env = []corev1.EnvVar{{Name: rdsVariable, Value: "enabled"}}
	if err := validateSpec(driver); err == nil || !strings.Contains(err.Error(), "may wipe any drive") {
		t.Errorf("got %v", err)
	}
}
