package e2e_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
)

const (
	customRoot   = "/var/lib/k0s/kubelet"
	startupTaint = "rebellions.ai/npu-not-ready"
)

// customRootValues are what docs/start/install.md asks for where the kubelet has another --root-dir.
var customRootValues = []string{
	"--set", "draKubeletPlugin.kubeletRegistrarDirectoryPath=" + customRoot + "/plugins_registry",
	"--set", "draKubeletPlugin.kubeletPluginsDirectoryPath=" + customRoot + "/plugins",
}

// startOnCustomRoot gives every node another kubelet root and the startup taint. It first installs
// the chart without the values for that root, so that the NPUs are not usable, and then with them.
func startOnCustomRoot(t *testing.T, config lab.Config) *harness.Cluster {
	for i := range config.Nodes {
		config.Nodes[i].KubeletRootDir = customRoot
		config.Nodes[i].Taints = []corev1.Taint{{Key: startupTaint, Effect: corev1.TaintEffectNoSchedule}}
	}
	c := harness.StartBare(t, config)
	tainted := func(ctx context.Context, want bool) (err error) {
		for _, member := range config.Nodes {
			var node corev1.Node
			err = errors.Join(err, c.API.Get(ctx, client.ObjectKey{Name: member.Name}, &node))
			err = errors.Join(err, differs(want, slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == startupTaint })))
		}
		return err
	}
	lift := []string{"--set", "health.removeStartupTaint=true"}

	c.Install(t, lift...)
	t.Run("wrong-kubelet-root", func(t *testing.T) {
		awaitEvent(t, c, harness.SystemNamespace, "", "FailedMount", "kubelet-registrar-directory-path")
		harness.Check(t, tainted(t.Context(), true))
	})
	c.Upgrade(t, slices.Concat(lift, customRootValues)...)
	c.AwaitReady(t)
	t.Run("startup-taint", func(t *testing.T) {
		harness.Eventually(t, "the startup taint to be lifted", func(ctx context.Context) error { return tainted(ctx, false) })
	})
	return c
}
