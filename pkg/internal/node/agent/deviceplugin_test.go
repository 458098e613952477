package agent_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/tests/sim"
)

// pluginRig is a running node that uses the device plugin. It runs in parallel with the others.
func pluginRig(t *testing.T, hardware sim.Spec) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, defaultServer, hardware)
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.start()
	r.awaitHealthy(resourceName, upTo(len(hardware.Chips))...)
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	return r
}

func TestLimitsPod(t *testing.T) {
	r := pluginRig(t, sim.CA25x8())
	if devices := r.awaitHealthy(resourceName, upTo(32)...); devices[15].Topology.Nodes[0].ID != 0 || devices[16].Topology.Nodes[0].ID != 1 {
		t.Errorf("NUMA hints = %v and %v, want 0 and 1", devices[15].Topology, devices[16].Topology)
	}
	if slices := r.slices(); len(slices) > 0 {
		t.Errorf("the node also has the slices %v", slices)
	}
	preferred, err := r.manager.plugin(resourceName).client.GetPreferredAllocation(t.Context(), &api.PreferredAllocationRequest{
		ContainerRequests: []*api.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: r.deviceNames(upTo(32)[1:]...), AllocationSize: 4},
			{AvailableDeviceIDs: append(r.deviceNames(0), "junk"), MustIncludeDeviceIDs: []string{"rbln7"}, AllocationSize: 2},
		},
	})
	must(t, err)
	if got := preferred.ContainerResponses; !slices.Equal(got[0].DeviceIDs, r.deviceNames(4, 5, 6, 7)) || !slices.Equal(got[1].DeviceIDs, []string{"rbln7", r.deviceName(0)}) {
		t.Errorf("preferred %v", got)
	}

	pod := r.pod(container{limit: 4})
	must(t, r.host.ResetCalls())
	a := r.allocate(4, 5, 6, 7)
	if calls := r.host.Calls(); len(calls) > 0 {
		t.Errorf("Allocate ran rbln-smi %v", calls)
	}
	if _, err := r.follow(a); err == nil {
		t.Error("the answer leads to devices before PreStartContainer")
	}
	r.list(pod.Name, 4, 5, 6, 7)
	if mounts := r.startContainer(a).mounts; !slices.Contains(mounts, "/usr/local/lib/rbln/librbln-ml.so.1") {
		t.Errorf("mounts = %v", mounts)
	}
	r.awaitStatus("the pod as the holder", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 28 && len(s.Holders) == 1 && s.Holders[0].Kind == v1alpha1.HolderPod && s.Holders[0].Name == pod.Name
	})

	r.list(pod.Name)
	r.awaitClean()
}

func TestReplayedAnswerSurvivesRebootAndRenaming(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	first, _ := r.runLimitsPod(0, 1)
	second, _ := r.runLimitsPod(2)

	r.stop()
	must(t, r.host.Reboot())
	// Each pod's old name is now the other's, and someone else has the old group IDs.
	must(t, r.host.Rename(r.address(0), 2))
	must(t, r.host.CreateGroup(1, r.address(6)))
	must(t, r.host.CreateGroup(2, r.address(7)))
	r.clearRunDirs()
	if _, err := r.follow(first); err == nil {
		t.Error("an answer from before the reboot leads somewhere before the agent has run")
	}
	r.startKubelet()
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)
	r.startContainer(second)
	r.startContainer(first)
}

func TestPreStartRefusesWhatItCannotServe(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	a := r.allocate(3)
	must(t, r.host.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Fail}}))
	wantError(t, r.preStart(3), "RSD group")
	must(t, r.host.SetFaults(sim.Faults{}))
	must(t, r.host.SetStatus(r.address(3), sim.Fault))
	wantError(t, r.preStart(3), r.deviceName(3), "fault")
	if _, err := r.follow(a); err == nil {
		t.Error("a refused container could still be created")
	}
	r.awaitClean()
}

func TestNothingIsReleasedWhileAPodInitialises(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	pod := r.pod(container{limit: 3, init: true}, container{limit: 1})
	initial, main := r.allocate(0, 1, 2), r.allocate(0)
	r.list(pod.Name, 0) // PodResources has only the regular container
	r.startContainer(initial)
	r.awaitAudits()
	must(t, r.checkAllocation(initial))

	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
	must(t, r.Status().Update(t.Context(), pod))
	r.startContainer(main)
	r.awaitStatus("one held device", func(s v1alpha1.RBLNNodeStatus) bool { return s.Free == 7 && s.Holders[0].Name == pod.Name })
}

func TestContainerOfAForceDeletedPodKeepsItsDevices(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	old, end := r.runLimitsPod(0, 1)
	exit := r.runContainer(r.startContainer(old).groupNumber)
	end()
	r.awaitAudits()

	r.list(r.pod(container{limit: 2}).Name, 1, 2)
	wantError(t, r.preStart(1, 2), "still in use", "trainer")
	wantError(t, r.preStart(0, 1), "still in use")
	must(t, r.checkAllocation(old))
	exit()
	r.startContainer(r.allocate(1, 2))
}

func TestResourceForEachFamily(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.Chips[7].DeviceID, hardware.Chips[7].Product = "2130", "RBLN-CR13"
	r := pluginRig(t, hardware)
	a, end := r.runLimitsPod(0)

	// The kubelet counts each name apart, so the running pod's chip must not look free under the new one.
	r.config.GenericResourceName = false
	r.restart()
	r.awaitHealthy("rebellions.ai/ATOM", 1, 2, 3, 4, 5, 6)
	r.awaitHealthy("rebellions.ai/REBEL", 7)
	r.awaitHealthy(resourceName)
	r.startContainer(a)
	end()
	r.awaitHealthy("rebellions.ai/ATOM", upTo(7)...)
}

func TestInitContainerThatRunsAgainKeepsItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.Timeouts = timeouts.Scaled(12)
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)
	pod := r.pod(container{limit: 2, init: true}, container{limit: 1})
	// The status is still that of the pod's last sandbox.
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
	must(t, r.Status().Update(t.Context(), pod))
	r.list(pod.Name, 0)
	initial := r.allocate(0, 1)
	r.startContainer(initial)
	r.awaitAudits()
	must(t, r.checkAllocation(initial))
}
