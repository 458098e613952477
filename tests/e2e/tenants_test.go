package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// setNodeModes changes the mode of the NPUs' nodes on the host, as a udev rule would.
func setNodeModes(t *testing.T, c *harness.Cluster, node string, mode fs.FileMode) {
	t.Helper()
	for _, device := range c.Hardware(t, node).Devices() {
		harness.Check(t, os.Chmod(c.Node(node).Root()+device.Node, mode))
	}
}

// testSwappedChips rebinds one chip of each of two tenants, so that each one's node leads to the other's chip.
func testSwappedChips(t *testing.T, c *harness.Cluster, node npuNode) {
	host := c.Hardware(t, node.name)
	tenants := []*harness.Namespace{c.Namespace(t), c.Namespace(t)}
	var given []harness.NPUs
	var containers []string
	for _, ns := range tenants {
		given = append(given, node.run(t, ns, "job", 2))
		containers = append(containers, harness.StatusOf(ns.Pod("job"), "main").ContainerID)
	}
	// A limits pod keeps the paths that it was admitted with.
	paths := map[string]string{}
	for _, device := range host.Devices() {
		if node.api == v1alpha1.APIDevicePlugin {
			paths[device.Address] = device.Node
		}
	}
	lower, higher := given[0].Addresses[1], given[1].Addresses[1]
	if lower > higher {
		lower, higher = higher, lower
	}
	harness.Check(t, errors.Join(host.Unbind(lower), host.Unbind(higher), host.Bind(higher), host.Bind(lower)))

	for i, ns := range tenants {
		awaitEvent(t, c, ns.Name, "job", "NPUMoved", "stopped")
		awaitRetry(t, c, ns, "job", containers[i])
		given[i].Paths = paths
		ns.ExpectNPUs("job", "main", given[i])
	}
	for _, ns := range tenants {
		ns.Delete("job")
	}
	c.ExpectNothingLeft(t, node.name)
	// Later tests expect the old names, so the agent must see the chips go before it sees them return.
	awaitUnusable := func(count int32) {
		harness.Eventually(t, fmt.Sprint(count, " chips to be unusable"), func(ctx context.Context) error {
			status, err := c.Status(ctx, node.name)
			return errors.Join(err, differs(count, status.NPUs-status.Free))
		})
	}
	awaitUnusable(0)
	harness.Check(t, errors.Join(host.Unbind(lower), host.Unbind(higher)))
	awaitUnusable(2)
	harness.Check(t, errors.Join(host.Bind(lower), host.Bind(higher)))
	awaitUnusable(0)
	node.awaitOffered(t, c, 0)
}

// testImitatedGroup has a pod with no NPU make a /dev/rsd0 with the number of a neighbour's group.
func testImitatedGroup(t *testing.T, c *harness.Cluster, node npuNode) {
	ns, other := c.Namespace(t), c.Namespace(t)
	npus := node.run(t, ns, "job", 2)
	imitator := harness.Container("main")
	imitator.Args = []string{"imitate", ns.Probe("job", "main").Group.Number(), "\x1b[2Jtrainer"}
	other.Run(harness.Pod("imitator", node.name, imitator))
	harness.Eventually(t, "the imitator to have its node", func(context.Context) error {
		return differs(true, other.Probe("imitator", "main").Group != nil)
	})

	ns.AwaitRunning("job", "main", ns.Stop("job", "main"))
	ns.ExpectNPUs("job", "main", npus)
	ns.Delete("job")
	c.ExpectNothingLeft(t, node.name)
}

// testForceDeletedPod has a tenant give its NPUs back to the cluster, while its container means to run on for a day.
func testForceDeletedPod(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	pod := node.podWith(ns, "job")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(24 * 60 * 60))
	pod.Spec.Containers[0].Args = []string{"linger"}
	ns.Run(pod)
	harness.Check(t, c.API.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	c.ExpectNothingLeft(t, node.name)
}

// testClaimKeepsItsFinalizer has a tenant try to delete a claim under its running pod.
func testClaimKeepsItsFinalizer(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	npuNode{atomNode, v1alpha1.APIDRA}.run(t, ns, "job", 1)
	ns.Claim("unused", harness.Request("npus", 1))
	kubectl := func(args ...string) error {
		_, err := c.Kubectl(t.Context(), append(args, "--namespace="+ns.Name)...)
		return err
	}
	harness.Check(t, kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant"))
	const patch = `--patch={"metadata":{"finalizers":null,"labels":{"edited":"true"}}}`
	harness.Eventually(t, "the tenant to have its role", func(context.Context) error {
		return kubectl("patch", "resourceclaim", "unused", "--as=tenant", "--type=merge", patch)
	})
	err := kubectl("patch", "resourceclaim", "job", "--as=tenant", "--type=merge", patch)
	if err == nil || !strings.Contains(err.Error(), "delete its pods first") {
		t.Errorf("removing the finalizer gave %v", err)
	}
	harness.Check(t, kubectl("label", "resourceclaim", "job", "--as=tenant", "edited=true"))
	harness.Check(t, kubectl("patch", "resourceclaim", "job", "--dry-run=server", "--type=merge", patch))
}
