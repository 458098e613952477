//go:build kernel

package guest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/probe"
)

// testPassthrough changes the node to virtual machines and back. Two of its chips share an IOMMU group.
func (n node) testPassthrough(t *testing.T) {
	driverVersion := readText(t, "/sys/module/rebellions/version")
	n.label(t, "rebellions.ai/npu.api-")
	n.label(t, "rebellions.ai/npu.workload.config=vm-passthrough")
	harness.EventuallyAfter(t, lab.Timeout(transitionTime), "the chips to be offered for virtual machines", func(ctx context.Context) error {
		status, err := n.Status(ctx, nodeName)
		ready := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady)
		if status.Workload != v1alpha1.WorkloadVMPassthrough || status.Free != chipCount-2 || ready.Reason != "IOMMUGroupShared" {
			return errors.Join(err, fmt.Errorf("the status is %+v", status))
		}
		return nil
	})

	ns := n.Namespace(t)
	request := harness.Request("npu", 1)
	request.Exactly.DeviceClassName = "vfio-" + harness.Driver
	ns.Claim("npu", request)
	ns.Run(harness.Pod("launcher", "", harness.Container("main", "npu")))
	group, err := os.Readlink(path.Join("/sys/bus/pci/devices", ns.Allocated("npu").Addresses[0], "iommu_group"))
	harness.Check(t, err)
	run(t, "systemctl", "daemon-reload")
	var opened []string
	for _, node := range ns.Probe("launcher", "main").Passthrough.Nodes {
		if opened = append(opened, node.Path); node.Open != probe.Allowed {
			t.Errorf("opening %s: %s", node.Path, node.Open)
		}
	}
	if want := []string{"/dev/vfio/" + path.Base(group), "/dev/vfio/vfio"}; !slices.Equal(opened, want) {
		t.Errorf("the launcher has %v, want %v", opened, want)
	}
	ns.Delete("launcher")

	n.label(t, "rebellions.ai/npu.workload.config=container")
	n.awaitServing(t, v1alpha1.APIDRA, driverVersion)
	startHolder(ns, byClaim, "job").expectOwnChips(t)
}
