//go:build kernel

package guest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	nodeName = "guest"
	// guestfiles/set-up.sh builds the stand-in module at both versions.
	oldDriver, newDriver = "3.2.2", "3.3.0"
	// kernelLabel replaces the kernel's own name, whose plus sign no image tag can hold.
	kernelLabel = "6.12"
	// transitionTime is what a change of the driver, the API or the workload may take beyond an ordinary wait.
	transitionTime = time.Minute
)

// node is a cluster whose only node is the guest.
type node struct{ *harness.Cluster }

// TestGuestAsNode comes last, since the guest stays a node. Each step starts where the one before has ended.
// It takes the newest Kubernetes, because earlier releases refuse to resize a pod that has a claim.
func TestGuestAsNode(t *testing.T) {
	n := node{harness.StartBare(t, lab.Config{Kubernetes: tools.NewestKubernetes, Nodes: []lab.NodeConfig{{
		Name: nodeName, ThisMachine: true, CDIOff: true,
		Labels: map[string]string{"feature.node.kubernetes.io/kernel-version.full": kernelLabel},
	}}})}
	if !t.Run("install", n.testInstall) {
		return
	}
	t.Run("dra", func(t *testing.T) { n.testPods(t, v1alpha1.APIDRA) })
	t.Run("driver-upgrade", n.testDriverUpgrade)
	t.Run("device-plugin", func(t *testing.T) { n.testPods(t, v1alpha1.APIDevicePlugin) })
	t.Run("passthrough", n.testPassthrough)
}

func chartValues(driverVersion string) (args []string) {
	for _, value := range []string{
		"driver.enabled=true", "driver.image.tag=" + driverVersion, "driver.upgradePolicy.autoUpgrade=true",
		"driver.upgradePolicy.npuPodDeletion.force=true", "vfioManager.enabled=true",
		"driver.image.registry=example.com", "driver.smd.image.registry=example.com", "operator.driverImageCheck=false",
		"agent.env[0].name=HEALTH_HOLD_DOWN", "agent.env[0].value=1s",
	} {
		args = append(args, "--set", value)
	}
	return args
}

func (n node) testInstall(t *testing.T) {
	var releases []lab.DriverRelease
	for _, version := range []string{oldDriver, newDriver} {
		releases = append(releases, lab.DriverRelease{
			Version: version, KernelModule: "/opt/stand-in/" + version + "/rebellions.ko", SMI: "/root/bin/rbln-smi",
			DriverImages: []string{"example.com/rebellions/atom/rbln-driver:" + version + "-" + kernelLabel + "-debian12"},
			SMDImage:     "example.com/rebellions/rbln-smd:" + version,
		})
	}
	harness.Check(t, n.ImportDrivers(t.Context(), releases...))
	containerdPID := func() string { return run(t, "systemctl", "show", "--property=MainPID", "containerd") }
	before := containerdPID()

	n.Install(t, chartValues(oldDriver)...)
	n.awaitServing(t, v1alpha1.APIDRA, oldDriver)
	if config := readText(t, "/etc/containerd/config.toml"); !strings.Contains(config, "enable_cdi = true") || containerdPID() == before {
		t.Errorf("the agent has not restarted containerd with CDI on:\n%s", config)
	}
	n.AwaitReady(t)
}

// awaitServing waits until the kernel has that driver, and the node offers all its chips to containers through that API.
func (n node) awaitServing(t *testing.T, api v1alpha1.API, driverVersion string) {
	t.Helper()
	harness.EventuallyAfter(t, lab.Timeout(transitionTime), fmt.Sprint("the node to serve ", api, " with ", driverVersion), func(ctx context.Context) error {
		status, err := n.Status(ctx, nodeName)
		loaded, _ := os.ReadFile("/sys/module/rebellions/version") // The module may not be loaded yet.
		hasDriver := strings.TrimSpace(string(loaded)) == driverVersion && status.DriverVersion == driverVersion
		offersAll := status.API == api && status.Workload == v1alpha1.WorkloadContainer && status.Free == chipCount
		if !hasDriver || !offersAll || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady) {
			return errors.Join(err, fmt.Errorf("the module is %q, and the status %+v", loaded, status))
		}
		return nil
	})
}

func (n node) label(t *testing.T, label string) {
	t.Helper()
	_, err := n.Kubectl(t.Context(), "label", "--overwrite", "node", nodeName, label)
	harness.Check(t, err)
}

// testDriverUpgrade has a pod, RSMD and a process of the host keep the module busy. The operator may end only the first two.
func (n node) testDriverUpgrade(t *testing.T) {
	n.awaitServing(t, v1alpha1.APIDRA, oldDriver)
	ns := n.Namespace(t)
	startHolder(ns, byClaim, "before")
	defaultGroup, err := os.Open("/dev/rsd0")
	harness.Check(t, err)
	process := exec.CommandContext(t.Context(), "sleep", "infinity")
	process.Stdin = defaultGroup
	harness.Check(t, errors.Join(process.Start(), defaultGroup.Close()))

	n.Upgrade(t, chartValues(newDriver)...)
	harness.EventuallyAfter(t, lab.Timeout(transitionTime), "the upgrade to wait for the host's process", func(ctx context.Context) error {
		status, err := n.Status(ctx, nodeName)
		if !strings.Contains(status.Driver.Waiting, fmt.Sprintf(`in use by process %d ("sleep")`, process.Process.Pid)) {
			return errors.Join(err, fmt.Errorf("the driver is %+v, and the conditions are %+v", status.Driver, status.Conditions))
		}
		return nil
	})
	if loaded := readText(t, "/sys/module/rebellions/version"); loaded != oldDriver {
		t.Errorf("the module is %s while a process has the old one open", loaded)
	}

	harness.Check(t, process.Process.Kill())
	_ = process.Wait() // It reports the signal.
	n.awaitServing(t, v1alpha1.APIDRA, newDriver)
	startHolder(ns, byClaim, "after").expectOwnChips(t)
}
