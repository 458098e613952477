package e2e_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"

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
	harness.Check(t, errors.Join(host.Unbind(lower), host.Unbind(higher), host.Bind(lower), host.Bind(higher)))
	harness.Eventually(t, "the chips to be back in service", func(ctx context.Context) error {
		status, err := c.Status(ctx, node.name)
		return errors.Join(err, differs(status.NPUs, status.Free))
	})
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
