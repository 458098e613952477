package control_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/tests/lab/tools"
)

func TestAdviceAfterADeletedNamespaceWorks(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	helm, err := tools.Helm(t.Context())
	must(t, err)
	install := []string{
		"install", "second", chartDir, "-n", "second", "--create-namespace",
		"--set", "operator.image.repository=npu/operator,operator.image.tag=v1,crds.upgrade.enabled=false",
	}
	refusal := func() string {
		command := exec.CommandContext(t.Context(), helm, install...)
		command.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + filepath.Dir(s.kubeconfig)}
		out, err := command.CombinedOutput()
		if err == nil {
			t.Fatal("a second release was installed")
		}
		return string(out)
	}
	s.run(t, s.kubectl, "delete", "deployments", "--all", "-n", namespace)
	if out := refusal(); !strings.Contains(out, "uninstall it first") {
		t.Fatalf("while Helm still has the release: %s", out)
	}

	// No controller empties a deleted namespace here.
	s.run(t, s.kubectl, "delete", "secrets", "--all", "-n", namespace)
	out := refusal()
	_, advice, found := strings.Cut(out, "delete them with: kubectl ")
	if !found {
		t.Fatalf("no command in: %s", out)
	}
	advice, _, _ = strings.Cut(advice, "\n")
	s.run(t, s.kubectl, strings.Fields(advice)...)
	s.run(t, helm, install...)
}
