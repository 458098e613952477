package control_test

import (
	"os/exec"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/tests/lab/tools"
)

func TestHelmGuardsTheDriver(t *testing.T) {
	t.Parallel()
	const changes = "changes the kernel driver"
	s := newSite(t, tools.DefaultKubernetes)
	withDriver := func(version string) string {
		return s.helm(t, "upgrade", "--set=driver.enabled=true", "--set-string=driver.image.tag="+version)
	}
	wantNotes(t, withDriver("3.2.2"), changes, false)
	wantNotes(t, withDriver("3.2.2"), changes, false)
	wantNotes(t, withDriver("3.3.0"), "rbln-driver goes from 3.2.2 to 3.3.0", true)

	s.addNode(t, "npu")
	s.run(t, s.kubectl, "label", "node", "npu", driverpool.OwnerLabel+"=rbln-driver")
	report := &v1alpha1.RBLNNode{ObjectMeta: named("npu"), Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}}
	must(t, s.Create(t.Context(), report))
	wantNotes(t, s.helm(t, "upgrade", "--dry-run=server"), "rbln-driver is removed", true)

	report.Status.Holders = []v1alpha1.Holder{{Kind: v1alpha1.HolderPod, Namespace: "team", Name: "train"}}
	must(t, s.Status().Update(t.Context(), report))
	helm, err := tools.Helm(t.Context())
	must(t, err)
	forgetful := exec.CommandContext(t.Context(), helm, "upgrade", "rbln-npu-operator", chartDir, "-n", namespace,
		"--set=operator.image.repository=npu/operator,operator.image.tag=v1,crds.upgrade.enabled=false")
	forgetful.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + t.TempDir()}
	if out, err := forgetful.CombinedOutput(); err == nil || !strings.Contains(string(out), "would remove the RBLNDriver rbln-driver") {
		t.Errorf("an upgrade without the values: %v\n%.600s", err, out)
	}
	driver := &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}
	s.await(t, driver, exists)

	s.helm(t, "upgrade", "--set=driver.forceRemoval=true")
	s.awaitGone(t, driver)
}
