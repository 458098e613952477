package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/lab/tools"
)

// releasedTag is the tag of tools.ReleasedImageName.
const releasedTag = "released"

// ReleasedTree returns the source tree of the last release. Without the git history, the test is skipped,
// or fails if CI=true.
func ReleasedTree(t testing.TB) string {
	t.Helper()
	tree, err := tools.ReleasedSource(t.Context(), repositoryDir(t))
	if errors.Is(err, tools.ErrNoHistory) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	Check(t, err)
	return tree
}

// InstallReleased is Install with the chart and the image of a ReleasedTree.
func (c *Cluster) InstallReleased(t testing.TB, tree string, helmArgs ...string) {
	t.Helper()
	archive, err := tools.ReleasedImage(t.Context(), c.Repository)
	Check(t, err)
	Check(t, c.ImportImage(t.Context(), archive))
	c.deploy(t, "install", tree, releasedTag, append([]string{"--create-namespace"}, helmArgs...))
	c.awaitImage(t, releasedTag)
}

// UpgradeFromReleased runs helm upgrade --reuse-values to this tree, and waits until only its image runs.
func (c *Cluster) UpgradeFromReleased(t testing.TB) {
	t.Helper()
	c.Upgrade(t, "--reuse-values")
	c.awaitImage(t, tag)
}

// RollBackToReleased undoes UpgradeFromReleased with helm rollback.
func (c *Cluster) RollBackToReleased(t testing.TB) {
	t.Helper()
	_, err := c.Helm(t.Context(), "rollback", release, "-n", SystemNamespace)
	Check(t, err)
	c.awaitImage(t, releasedTag)
}

// awaitImage waits until the controller and every agent run the image with that tag, and the policy is ready.
func (c *Cluster) awaitImage(t testing.TB, tag string) {
	t.Helper()
	Eventually(t, "the controller and the agents to run the image "+tag, func(ctx context.Context) error {
		var agents appsv1.DaemonSet
		var pods corev1.PodList
		if err := errors.Join(
			c.API.Get(ctx, client.ObjectKey{Namespace: SystemNamespace, Name: "rbln-node"}, &agents),
			c.API.List(ctx, &pods, client.InNamespace(SystemNamespace)),
		); err != nil {
			return err
		}
		for _, pod := range pods.Items {
			component := pod.Labels["app.kubernetes.io/component"]
			if image := pod.Spec.Containers[0].Image; (component == "rbln-node" || component == "rbln-controller") && !strings.HasSuffix(image, ":"+tag) {
				return fmt.Errorf("pod %s has the image %s", pod.Name, image)
			}
		}
		if status := agents.Status; status.NumberReady == 0 || status.NumberReady != status.DesiredNumberScheduled {
			return fmt.Errorf("the agents' status is %+v", status)
		}
		return nil
	})
	c.AwaitReady(t)
}
