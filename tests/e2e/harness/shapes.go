package harness

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"rbln-npu-operator/tests/lab/tools"
)

// pluginDir builds the plugin into a directory that goes with the cluster.
func (c *Cluster) pluginDir() (string, error) {
	dir := filepath.Join(c.Dir(), "plugins")
	return dir, tools.BuildOwn(context.Background(), dir, "rbln-npu-operator/cmd/kubectl-rbln")
}

// PluginCommand returns `kubectl rbln` as a user runs it, with the plugin on PATH.
func (c *Cluster) PluginCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	dir, err := c.buildPlugin()
	Check(t, err)
	command := c.KubectlCommand(t.Context(), append([]string{"rbln"}, args...)...)
	command.Env = append(command.Env, "PATH="+dir)
	return command
}

// Plugin runs such a command, which must succeed, and returns its standard output.
func (c *Cluster) Plugin(t testing.TB, args ...string) string {
	t.Helper()
	command := c.PluginCommand(t, args...)
	var messages strings.Builder
	command.Stderr = &messages
	out, err := command.Output()
	if err != nil {
		t.Fatalf("kubectl rbln %s: %v: %s", strings.Join(args, " "), err, &messages)
	}
	return string(out)
}

// Shape applies the template that `kubectl rbln claim` prints for the arguments.
func (n *Namespace) Shape(args ...string) {
	n.t.Helper()
	Check(n.t, n.cluster.Apply(n.t.Context(), n.Name, n.cluster.Plugin(n.t, append([]string{"claim"}, args...)...)))
}

// PodFrom returns a Pod whose container "main" has a claim made from a template.
func PodFrom(name, node, template string) *corev1.Pod {
	pod := Pod(name, node, Container("main", "npus"))
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npus", ResourceClaimTemplateName: &template}}
	return pod
}

// ClaimOf returns the name of the ResourceClaim that was made for a pod's first claim.
func (n *Namespace) ClaimOf(name string) string {
	n.t.Helper()
	pod := n.Pod(name)
	claim, _, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[0])
	Check(n.t, err)
	return *claim
}
