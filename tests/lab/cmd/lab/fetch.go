package main

import (
	"errors"

	"github.com/spf13/cobra"

	"rbln-npu-operator/tests/lab/tools"
)

// fetchAll keeps the long builds out of the tests, where they would slow other clusters down.
func fetchAll(cmd *cobra.Command, _ []string) error {
	ctx := cmd.Context()
	var failures []error
	note := func(_ string, err error) { failures = append(failures, err) }
	note(tools.Helm(ctx))
	note(tools.Runc(ctx))
	note(tools.CNI(ctx))
	note(tools.Etcd(ctx))
	for _, release := range []string{tools.OldestKubernetes, tools.KubernetesWithoutDRA, tools.DefaultKubernetes, tools.NewestKubernetes} {
		note(tools.Kubernetes(ctx, release))
		note(tools.Containerd(ctx, release))
	}
	// Without the git history, the test that needs this image says so itself.
	if _, err := tools.ReleasedImage(ctx, "."); !errors.Is(err, tools.ErrNoHistory) {
		failures = append(failures, err)
	}
	_, _, err := tools.NodeFeatureDiscovery(ctx)
	return errors.Join(append(failures, err)...)
}
