package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// testVMNode takes npu1 to VMs by each route, and leaves it as it was.
func (s *site) testVMNode(t *testing.T) {
	node, report := &corev1.Node{ObjectMeta: named("npu1")}, &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
	awaitSpec := func(want string) {
		t.Helper()
		s.await(t, report, func() bool {
			return fmt.Sprintf("%s %s %t", report.Spec.Workload, report.Spec.API, report.Spec.KeepBinding) == want
		})
	}
	awaitVMs := func(want v1beta1.WorkloadState) {
		t.Helper()
		policy := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
		s.await(t, policy, func() bool { return policy.Status.Workloads[1].State == want })
	}
	whole, quarter := &resourcev1.DeviceClass{ObjectMeta: named("vfio-npu.rebellions.ai")}, &resourcev1.DeviceClass{ObjectMeta: named("vfio-npu-vf4.rebellions.ai")}
	awaitSpec("container dra false")
	before := *report.Status.DeepCopy()

	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.workload.config":"vm-passthrough"}}}`)
	awaitSpec("vm-passthrough none true")
	awaitVMs(v1beta1.WorkloadUncovered)
	s.awaitGone(t, whole)
	var deployed []string
	for key := range s.awaitLabel(t, "npu1", "npu.deploy.vfio-manager", "true").Labels {
		if component, found := strings.CutPrefix(key, "rebellions.ai/npu.deploy."); found {
			deployed = append(deployed, component)
		}
	}
	slices.Sort(deployed)
	if diff := cmp.Diff([]string{"dra-kubelet-plugin", "sandbox-device-plugin", "vfio-manager"}, deployed); diff != "" {
		t.Errorf("deploy labels (-want +got):\n%s", diff)
	}

	s.setSpec(t, `{"vfioManager":{"enabled":true}}`)
	// An agent that reports no workload is too old to know of VMs, and would offer the NPUs to containers.
	awaitSpec("vm-passthrough none false")
	upgraded := *before.DeepCopy()
	upgraded.Workload = v1alpha1.WorkloadContainer
	s.report(t, "npu1", upgraded)
	awaitSpec("vm-passthrough dra false")
	awaitVMs(v1beta1.WorkloadProgressing)
	s.await(t, whole, exists)
	s.awaitGone(t, quarter)
	status := readyStatus()
	status.Workload, status.Devices = v1alpha1.WorkloadVMPassthrough, []v1alpha1.Device{{Name: "a", PartitionMode: "vf4"}}
	s.report(t, "npu1", status)
	s.await(t, quarter, exists)

	s.setSpec(t, `{"sandboxDevicePlugin":{"enabled":true}}`)
	awaitSpec("vm-passthrough device-plugin false")
	s.awaitGone(t, whole)
	s.awaitGone(t, quarter)

	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.workload.config":null}}}`)
	awaitSpec("container dra false")
	s.setSpec(t, `{"vfioManager":{"enabled":false},"sandboxDevicePlugin":{"enabled":false}}`)
	s.report(t, "npu1", before)
	awaitVMs(v1beta1.WorkloadEmpty)
	if _, left := s.awaitLabel(t, "npu1", "npu.deploy.device-plugin", "true").Labels["rebellions.ai/npu.deploy.vfio-manager"]; left {
		t.Error("a container node has the label of the VFIO manager")
	}
}
