package agent_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestOneClaim(t *testing.T) {
	r := readyRig(t, sim.CA25x8())
	c := r.claim(4, 5, 6, 7)
	r.pod(uses(c.Name))
	must(t, r.host.ResetCalls())
	devices := r.prepare(c)
	r.wantExactly(devices, 4, 5, 6, 7)

	sight, err := r.inject(devices)
	must(t, err)
	for _, file := range []string{"/usr/local/lib/rbln/librbln-ml.so.1", "/usr/bin/rbln-smi"} {
		if !slices.Contains(sight.mounts, file) {
			t.Errorf("%s is not among the mounts %v", file, sight.mounts)
		}
	}
	firstIDs := map[string]bool{}
	for _, device := range devices {
		firstIDs[device.CdiDeviceIds[0]] = true
	}
	if len(firstIDs) != 4 {
		t.Errorf("first CDI IDs = %v; the kubelet's health cache needs one for each device", firstIDs)
	}
	files, _ := filepath.Glob(r.config.CDIDir + "/*")
	data, err := os.ReadFile(files[0])
	must(t, err)
	var spec specs.Spec
	must(t, json.Unmarshal(data, &spec))
	if !slices.Contains([]string{"0.3.0", "0.4.0", "0.5.0"}, spec.Version) {
		t.Errorf("CDI version = %s; containerd 1.7.2 reads up to 0.5.0", spec.Version)
	}
	r.awaitStatus("the holder", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 28 && len(s.Holders) == 1 && s.Holders[0].Name == c.Name && slices.Equal(s.Holders[0].Devices, r.deviceNames(4, 5, 6, 7))
	})
	if calls := r.host.Calls(); len(calls) > 3 {
		t.Errorf("one claim ran rbln-smi %q, want at most a read, a change and a read", calls)
	}

	must(t, r.host.ResetCalls())
	r.wantExactly(r.prepare(c), 4, 5, 6, 7)
	if changes := r.groupChanges(); len(changes) > 0 {
		t.Errorf("a repeated prepare ran %v", changes)
	}
	r.unprepare(c)
	r.unprepare(c)
	r.awaitClean()
}

func TestTwoClaimsInOneContainerShareAGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	a, b := r.claim(0, 1), r.claim(5)
	r.pod(uses(a.Name, b.Name))
	// Apart, as when the kubelet retries one of them.
	devices := slices.Concat(r.prepare(a), r.prepare(b))
	r.wantExactly(devices, 0, 1, 5)
	r.awaitOffered(upTo(8)...)

	r.unprepare(b)
	r.awaitOffered(0, 1, 2, 3, 4, 6, 7)
	_, err := r.inject(devices[:2])
	wantError(t, err, "its RSD group would have")
	early := r.claim(5)
	r.pod(uses(early.Name))
	_, err = r.tryPrepare(early)
	wantError(t, err, r.deviceName(0), "RSD group")

	r.unprepare(a)
	r.awaitOffered(upTo(8)...)
	r.awaitClean()
}

func TestClaimSplitOverContainers(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claimOf(request{name: "left", chips: []int{0, 1}}, request{name: "right", chips: []int{2}}, request{name: "spare", chips: []int{3}})
	r.pod(uses(c.Name+"/left"), uses(c.Name+"/right"))
	devices := r.prepare(c)
	r.wantExactly(devices.request("left"), 0, 1)
	r.wantExactly(devices.request("right"), 2)
	r.wantExactly(devices.request("spare"), 3)
	r.unprepare(c)
	r.awaitClean()
}

func TestOtherDriversDevicesAreLeftAlone(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claimOf(request{name: "nic", chips: []int{0}, driver: "nic.example.com"}, request{name: "npu", chips: []int{3}})
	nics := r.claimOf(request{name: "nic", chips: []int{1}, driver: "nic.example.com"})
	r.pod(uses(c.Name, nics.Name))
	devices := r.prepare(c)
	if len(devices) != 1 {
		t.Errorf("prepared %v, want only the NPU", devices)
	}
	r.wantExactly(devices, 3)
}

func TestAdminAccessOwnsAndRegroupsNothing(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	job, monitor := r.claim(0, 1), r.claimOf(request{name: "all", chips: []int{0, 1, 2}, admin: true})
	r.pod(uses(monitor.Name))
	jobDevices := r.prepare(job)
	must(t, r.host.ResetCalls())
	must(t, r.check(r.prepare(monitor), []int{0, 1, 2}, nil))
	if changes := r.groupChanges(); len(changes) > 0 {
		t.Errorf("admin access ran %v", changes)
	}
	r.wantExactly(r.prepare(r.claim(2)), 2)
	r.unprepare(monitor)
	r.wantExactly(jobDevices, 0, 1)
}

func TestExtendedResourceClaimFollowsContainers(t *testing.T) {
	t.Parallel()
	r := newRig(t, gatedServer, sim.CA22x8())
	c := r.claimOf(request{name: "container-0-request-0", chips: []int{0, 1}}, request{name: "container-1-request-0", chips: []int{2}})
	pod := r.pod(container{limit: 2}, container{limit: 1})
	pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
		ResourceClaimName: c.Name,
		RequestMappings: []corev1.ContainerExtendedResourceRequest{
			{ContainerName: "c0", ResourceName: "rebellions.ai/npu", RequestName: "container-0-request-0"},
			{ContainerName: "c1", ResourceName: "rebellions.ai/npu", RequestName: "container-1-request-0"},
		},
	}
	must(t, r.Status().Update(t.Context(), pod))
	r.reserve(c.Name, pod)
	r.start()
	devices := r.prepare(c)
	r.wantExactly(devices.request("container-0-request-0"), 0, 1)
	r.wantExactly(devices.request("container-1-request-0"), 2)
}

func TestProductWithoutRSDGetsNoGroup(t *testing.T) {
	r := readyRig(t, sim.Cards("1020", 2))
	must(t, r.check(r.prepare(r.claim(1)), []int{1}, nil))
}

func TestOneBadClaimFailsAlone(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	holder := r.claim(0)
	held := r.prepare(holder)
	second := r.claim(0, 1)
	devices, err := r.tryPrepare(second, r.claim(2))
	wantError(t, err, "prepare "+second.Name, "held by Claim "+r.name+"/"+holder.Name)
	r.wantExactly(devices, 2)
	r.wantExactly(held, 0)

	r.unprepare(holder)
	r.wantExactly(r.prepare(second), 0, 1)
}
