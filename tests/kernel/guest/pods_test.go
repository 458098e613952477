//go:build kernel

package guest_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// way is how a pod asks for NPUs, and who serves it.
type way int

const (
	byClaim way = iota
	byLimitsThroughDRA
	byLimitsThroughPlugin
)

// newPod returns a pod that asks for two NPUs. Its limit on CPU is there to be resized.
func newPod(ns *harness.Namespace, asks way, name string) *corev1.Pod {
	container := harness.Limited("main", harness.Resource, 2)
	if asks == byClaim {
		ns.Claim(name, harness.Request("npus", 2))
		container = harness.Container("main", name)
		container.Resources.Limits = corev1.ResourceList{}
	}
	container.Resources.Limits[corev1.ResourceCPU] = resource.MustParse("900m")
	container.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")}
	return harness.Pod(name, "", container)
}

func startHolder(ns *harness.Namespace, asks way, name string) holder {
	ns.Run(newPod(ns, asks, name))
	if asks == byLimitsThroughPlugin {
		return holder{ns, name, ns.FromPlugin(name, "main").Addresses}
	}
	return holder{ns, name, ns.FromDRA(name, "main").Addresses}
}

// testPods takes two pods through everything that could cost them their devices.
func (n node) testPods(t *testing.T, api v1alpha1.API) {
	first, second := byClaim, byLimitsThroughDRA
	if api == v1alpha1.APIDevicePlugin {
		first, second = byLimitsThroughPlugin, byLimitsThroughPlugin
		n.label(t, "rebellions.ai/npu.api=device-plugin")
	}
	n.awaitServing(t, api, readText(t, "/sys/module/rebellions/version"))
	ns := n.Namespace(t)
	holders := []holder{startHolder(ns, first, "first"), startHolder(ns, second, "second")}
	for _, h := range holders {
		h.expectOwnChips(t)
		id := h.containerID()
		reloadSystemd(t, h)
		n.resize(t, h)
		reloadSystemd(t, h)
		if h.containerID() != id {
			t.Errorf("the container of %s has restarted", h.pod)
		}
	}
	n.expectOwnUsersRefused(t, ns, first)
	swapChips(t, holders[0], holders[1])
}

// unit returns the name under which systemd knows the container.
func (h holder) unit() string {
	return "cri-containerd-" + strings.TrimPrefix(h.containerID(), "containerd://") + ".scope"
}

// reloadSystemd makes systemd write each unit's device rules again, which removes any that it was not told of.
func reloadSystemd(t *testing.T, h holder) {
	t.Helper()
	run(t, "systemctl", "daemon-reload")
	rules := run(t, "systemctl", "show", "--property=DevicePolicy,DeviceAllow", h.unit())
	for _, number := range h.expectOwnChips(t) {
		if !strings.Contains(rules, "DevicePolicy=strict") || !strings.Contains(rules, "/dev/char/"+number+" rw") {
			t.Errorf("systemd does not enforce a rule for device %s of %s:\n%s", number, h.pod, rules)
		}
	}
}

// resize has the runtime update the running container's control group.
func (n node) resize(t *testing.T, h holder) {
	t.Helper()
	_, err := n.Kubectl(t.Context(), "patch", "pod", h.pod, "--namespace="+h.ns.Name, "--subresource=resize",
		`--patch={"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "1500m"}}}]}}`)
	harness.Check(t, err)
	group := strings.TrimSpace(run(t, "systemctl", "show", "--property=ControlGroup", "--value", h.unit()))
	harness.Eventually(t, "the kernel to have the new limit", func(context.Context) error {
		if limit := readText(t, filepath.Join("/sys/fs/cgroup", group, "cpu.max")); limit != "150000 100000" {
			return fmt.Errorf("cpu.max is %s", limit)
		}
		return nil
	})
	h.expectOwnChips(t)
}

// expectOwnUsersRefused also runs such a pod without NPUs, to show that the node itself can.
func (n node) expectOwnUsersRefused(t *testing.T, ns *harness.Namespace, asks way) {
	t.Helper()
	with, without := newPod(ns, asks, "own-users"), harness.Pod("own-users-without-npus", "", harness.Container("main"))
	with.Spec.HostUsers, without.Spec.HostUsers = new(false), new(false)
	ns.Create(with)
	ns.Run(without)
	harness.Eventually(t, "the pod with NPUs to be refused", func(ctx context.Context) error {
		described, err := n.Kubectl(ctx, "describe", "pod", with.Name, "--namespace="+ns.Name)
		if err == nil && !strings.Contains(described, "with hostUsers: false") {
			err = fmt.Errorf("it is described as:\n%s", described)
		}
		return err
	})
	if harness.StatusOf(ns.Pod(with.Name), "main").State.Running != nil {
		t.Error("the refused container runs")
	}
	ns.Delete(with.Name, without.Name)
}

// swapChips rebinds one chip of each pod in such an order that the two exchange their device numbers. Each container's
// node then leads to the other's chip, so the agent must stop both, and they must come back with their own.
func swapChips(t *testing.T, a, b holder) {
	t.Helper()
	var swapped []chip
	for _, chip := range readChips(t) {
		if chip.address == a.addresses[0] || chip.address == b.addresses[0] {
			swapped = append(swapped, chip)
		}
	}
	before := map[string]string{a.pod: a.containerID(), b.pod: b.containerID()}
	writeSysfs(t, driverDir+"/unbind", swapped[0].address)
	writeSysfs(t, driverDir+"/unbind", swapped[1].address)
	writeSysfs(t, driverDir+"/bind", swapped[1].address)
	writeSysfs(t, driverDir+"/bind", swapped[0].address)
	if now := readText(t, swapped[0].dir+"/pci_addr"); now != swapped[1].address {
		t.Fatalf("%s is now %s, so the chips have not swapped", swapped[0].dir, now)
	}
	for _, h := range []holder{a, b} {
		h.ns.AwaitRunning(h.pod, "main", before[h.pod])
	}
	a.expectOwnChips(t)
	b.expectOwnChips(t)
}
