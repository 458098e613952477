package agent_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/sim"
)

func vendorRig(t *testing.T, api v1alpha1.API, hardware sim.Spec) *rig {
	t.Parallel()
	r := newRig(t, defaultServer, hardware)
	r.setAPI(api)
	return r
}

func (r *rig) wantGroup(id int, chips ...int) {
	r.t.Helper()
	if got := r.host.Groups()[id]; !slices.Equal(got, r.addresses(chips...)) {
		r.t.Fatalf("group %d has %v, want %v", id, got, r.addresses(chips...))
	}
}

func (r *rig) wantNoGroupChanges() {
	r.t.Helper()
	if changes := r.groupChanges(); len(changes) > 0 {
		r.t.Fatalf("groups were changed under running pods: %v", changes)
	}
}

func TestTakeoverWaitsForTheVendorsPlugins(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDevicePlugin, sim.CA22x8())
	socket, readyFile := filepath.Join(r.config.PluginsDir, driverName, "dra.sock"), r.config.ValidationsDir+"/toolkit-ready"
	must(t, os.MkdirAll(filepath.Dir(socket), 0o755))
	listener, err := net.Listen("unix", socket)
	must(t, err)
	defer listener.Close()
	r.write(readyFile, "the vendor's")
	theirs, err := os.Stat(socket)
	must(t, err)
	r.start()
	if message := r.awaitReason(v1alpha1.NodeReady, "VendorPluginRunning"); !strings.Contains(message, "dra.sock") {
		t.Errorf("message = %q", message)
	}
	r.stop()
	now, err := os.Stat(socket)
	content, _ := os.ReadFile(readyFile)
	if err != nil || !os.SameFile(now, theirs) || string(content) != "the vendor's" || !r.manager.plugin(resourceName).gone {
		t.Fatalf("the agent did not stand by: socket %v, ready file %q", err, content)
	}

	// A plugin that is between two starts has no socket.
	must(t, listener.Close())
	pod := r.vendorPlugin("rbln-device-plugin")
	r.restart()
	if message := r.awaitReason(v1alpha1.NodeReady, "VendorPluginRunning"); !strings.Contains(message, pod.Name) || !r.manager.plugin(resourceName).gone {
		t.Errorf("message = %q, or the plugin has registered", message)
	}
	r.vendorPlugin("gpu-device-plugin")
	r.vendorPlugin("own-monitor", "rebellions.ai/npu.deploy.device-plugin")
	must(t, r.Delete(t.Context(), pod))
	r.awaitListed()

	r.vendorPlugin("renamed-dra-kubelet-plugin", "rebellions.ai/npu.deploy.dra-kubelet-plugin")
	r.awaitReason(v1alpha1.NodeReady, "VendorPluginRunning")
	eventually(t, func() error {
		if _, err := os.Stat(socket); err == nil || !r.manager.plugin(resourceName).gone {
			return os.ErrExist
		}
		return nil
	})
}

func TestTakeoverOfLimitsPods(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDRA, sim.CA22x8())
	job, staged, ended := r.pod(container{limit: 2}), r.pod(container{limit: 2, init: true}, container{limit: 1}), r.pod(container{limit: 1})
	ended.Status.Phase = corev1.PodSucceeded
	must(t, r.Status().Update(t.Context(), ended))
	must(t, r.host.CreateGroup(5, r.addresses(0, 1)...))
	must(t, r.host.CreateGroup(2, r.address(2)))
	stagedBookings := []booking{r.vendorBooking(staged, 2, 2, 3), r.vendorBooking(staged, 2, 2)}
	r.checkpoint(append(stagedBookings, r.vendorBooking(job, 5, 0, 1), r.vendorBooking(ended, 3, 7))...)
	r.write(r.config.CDIDir+"/rbln.yaml", `{"cdiVersion":"0.5.0","kind":"rebellions.ai/npu","devices":[{"name":"runtime","containerEdits":{`+vendorHook+`}}]}`)
	number, _ := r.host.GroupNumber(5)
	exit := r.runContainer(number)
	must(t, r.host.ResetCalls())

	// The pods keep the node on their API, whatever the spec wants.
	r.start()
	if message := r.awaitReason(v1alpha1.NodeReady, "ChangingAPI"); len(r.slices()) > 0 {
		t.Fatalf("the node has a slice while it says %q", message)
	}
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.awaitListed(0, 1, 2, 3)
	r.awaitStatus("two pods as holders", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 4 && len(s.Holders) == 2 && slices.ContainsFunc(s.Holders, func(h v1alpha1.Holder) bool { return h.Name == job.Name })
	})
	_, err := r.allocateIDs(r.deviceName(0))
	wantError(t, err, "rbln0")

	// A restart of the kubelet, the agent and the container, with no API server and the toolkit's spec gone.
	r.stop()
	direct := r.cluster
	r.tap().cut.Store(true)
	r.startKubelet()
	must(t, os.Remove(r.config.CDIDir+"/rbln.yaml"))
	r.start()
	eventually(t, func() error {
		if len(r.manager.plugin(resourceName).devices) == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	must(t, r.preStartIDs("rbln1", "rbln0"))
	if s, err := r.inject(cdiNames("rebellions.ai/npu=runtime")); err != nil || !slices.Contains(s.mounts, "/usr/local/lib/rbln/librbln-ml.so.1") {
		t.Fatalf("the vendor's CDI name gives %v, %v", s.mounts, err)
	}
	r.wantNoGroupChanges()
	r.stop()
	r.cluster = direct
	r.startKubelet()
	r.start()
	r.awaitListed(0, 1, 2, 3)

	// Each of a pod's containers gets the group that its answer names.
	must(t, r.preStartIDs("rbln2", "rbln3"))
	r.wantGroup(2, 2, 3)
	must(t, r.preStartIDs("rbln2"))
	r.wantGroup(2, 2)

	// The kubelet passes a vendor's ID on to a pod of ours, which keeps it from the swap back.
	next := r.pod(container{limit: 2})
	answer, err := r.allocateIDs("rbln1", r.deviceName(4))
	must(t, err)
	nextBooking := r.booking(next, []string{"rbln1", r.deviceName(4)}, answer)
	r.checkpoint(append(stagedBookings, nextBooking)...)
	must(t, r.Delete(t.Context(), job))
	r.listResource(resourceName, next.Name, []string{"rbln1", r.deviceName(4)})
	wantError(t, r.preStartIDs("rbln1", r.deviceName(4)), "still in use")
	exit()
	must(t, r.preStartIDs("rbln1", r.deviceName(4)))
	must(t, r.checkAllocation(allocation{answer, []int{1, 4}}))
	r.awaitListed(1, 2, 3)

	// After a reboot the answer still serves, unless its nodes now lead elsewhere.
	r.reboot()
	r.awaitListed(1, 2, 3)
	must(t, r.preStartIDs("rbln2"))
	r.wantGroup(2, 2)
	must(t, r.host.Rename(r.address(2), 6))
	wantError(t, r.preStartIDs("rbln2"), "recreate the pod")

	must(t, r.Delete(t.Context(), staged))
	must(t, r.Delete(t.Context(), next))
	r.list(next.Name)
	r.awaitListed()
	r.awaitNoSpecs()

	// The kubelet picked an ID just before it got the list without it.
	_, err = r.allocateIDs("rbln3")
	must(t, err)
	_, err = r.allocateIDs(r.deviceName(3))
	wantError(t, err, "rbln3")
}

func TestTakeoverOfClaims(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDRA, sim.CA22x8())
	running, waiting := r.vendorClaim(0, 1), r.vendorClaim(2)
	pods := []*corev1.Pod{r.pod(uses(running.Name)), r.pod(uses(waiting.Name))}
	replayed := r.vendorPrepare(running, 4, 0, 1)
	r.write(r.config.CDIDir+"/k8s.npu.rebellions.ai-npu_long-gone.yaml", "")
	number, _ := r.host.GroupNumber(4)
	exit := r.runContainer(number)
	must(t, r.host.ResetCalls())

	r.start()
	r.awaitOffered(3, 4, 5, 6, 7)
	r.wantExactly(replayed, 0, 1)
	r.stop()
	must(t, os.RemoveAll(r.config.CDIDir))
	r.restart()
	eventually(t, func() error { return r.check(replayed, []int{0, 1}, []int{0, 1}) })
	r.wantNoGroupChanges()
	_, err := r.tryPrepare(r.claim(2))
	wantError(t, err, waiting.Name)
	checkpoint := filepath.Join(r.config.PluginsDir, driverName, "checkpoint.json")
	_, err = os.Stat(checkpoint)
	must(t, err)

	// Each claim's name is now another chip's, and the kubelet adds the new answer to the old.
	exit()
	r.stop()
	must(t, r.host.Reboot())
	must(t, r.host.Rename(r.address(0), 5))
	must(t, r.host.Rename(r.address(2), 6))
	r.clearRunDirs()
	r.restart()
	again := r.prepare(running)
	if again[0].DeviceName != "rbln0" {
		t.Errorf("the answer names %s, which the claim does not have", again[0].DeviceName)
	}
	r.wantExactly(replayed, 0, 1)
	r.wantExactly(append(replayed, again...), 0, 1)
	r.wantExactly(r.prepare(waiting), 2)
	r.hold(5).end()

	// The scheduler may reserve an unprepared claim for another pod, for as long as it is allocated.
	r.unprepare(running, waiting)
	if _, err := r.inject(replayed); err == nil || len(r.host.Groups()) > 0 {
		t.Errorf("unprepare left the CDI names or the groups %v", r.host.Groups())
	}
	_, err = r.tryPrepare(r.claim(0))
	wantError(t, err, running.Name)
	r.wantExactly(r.prepare(running), 0, 1)
	r.unprepare(running)
	for i, c := range []*claim{running, waiting} {
		must(t, r.Delete(t.Context(), pods[i]))
		must(t, r.Delete(t.Context(), c))
	}
	r.awaitOffered(upTo(8)...)
	r.awaitNoSpecs()
	eventually(t, func() error {
		if _, err := os.Stat(checkpoint); err == nil {
			return errors.New("the vendor's checkpoint still lists a claim")
		}
		return nil
	})
}

func TestTakeoverOfAClaimInTheDefaultGroup(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDRA, sim.CA22x8())
	shared := r.vendorClaim(0, 1)
	r.pod(uses(shared.Name))
	replayed := r.vendorPrepare(shared, 0, 0, 1)
	must(t, errors.Join(r.host.StartProcess(r.address(0), 4242), r.host.ResetCalls()))
	r.start()
	r.awaitOffered(allBut(0, 1)...)
	r.awaitStatus("the claim as the only holder", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 6 && len(s.Holders) == 1 && s.Holders[0].Name == shared.Name
	})
	must(t, r.host.StopProcess(4242))
	for _, answer := range []prepared{replayed, r.prepare(shared)} {
		_, err := r.inject(answer)
		wantError(t, err, "which is the default group")
	}
	r.wantNoGroupChanges()

	// Without the record, our version of the vendor's spec still tells.
	r.stop()
	must(t, os.RemoveAll(r.config.StateDir))
	r.restart()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	r.wantNoGroupChanges()

	r.reboot()
	r.wantExactly(append(replayed, r.prepare(shared)...), 0, 1)
}

func TestTakeoverOfAContainerWithTwoClaimsInTheDefaultGroup(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDRA, sim.CA22x8())
	first, second := r.vendorClaim(0), r.vendorClaim(1)
	r.pod(uses(first.Name, second.Name))
	r.vendorPrepare(first, 0, 0)
	r.vendorPrepare(second, 0, 1)
	r.start()
	r.awaitOffered(allBut(0, 1)...)

	r.reboot()
	r.wantExactly(r.prepare(first, second), 0, 1)
	r.unprepare(first, second)
	eventually(t, func() error { // On a busy machine the deletion outlasts the unprepare.
		if groups := r.host.Groups(); len(groups) > 0 {
			return fmt.Errorf("unprepare left the groups %v", groups)
		}
		return nil
	})
	r.wantExactly(r.prepare(first, second), 0, 1)
}

func TestTakeoverWaitsForWhatItCannotAdopt(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDevicePlugin, sim.CA22x8())
	lost, vm := r.pod(container{limit: 1}), r.pod(container{})
	passed := r.booking(vm, []string{r.address(0)}, nil)
	passed.ResourceName = "rebellions.ai/RBLN-CA22_PF" // another plugin's, which keeps nobody waiting
	r.checkpoint(passed, r.vendorBooking(lost, 1, 9))
	r.start()
	eventually(t, func() error {
		if !strings.Contains(r.awaitReason(v1alpha1.NodeReady, "TakingOver"), lost.Name) {
			return os.ErrNotExist
		}
		return nil
	})
	if !r.manager.plugin(resourceName).gone {
		t.Error("the plugin has registered")
	}
	must(t, r.Delete(t.Context(), lost))
	r.awaitListed()
}

func TestTakeoverOfTheDriverRoot(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.Driver = sim.DriverContainer
	r := vendorRig(t, v1alpha1.APIDRA, hardware)
	r.config.ValidationsDir = filepath.Join(r.host.Root(), filepath.Dir(rbln.DriverReadyMarker))
	plugin := r.vendorPlugin("rbln-dra-kubelet-plugin")
	// A module that was left on the host has not been loaded in place of the pod's.
	r.write(r.host.Root()+"/proc/sys/kernel/osrelease", "6.8.0")
	r.write(r.host.Root()+"/lib/modules/6.8.0/modules.dep", "updates/dkms/rebellions.ko:\n")
	r.start()
	r.awaitStatus("a container's driver", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.Source == v1alpha1.DriverFromContainer })
	r.awaitReason(v1alpha1.NodeReady, "VendorPluginRunning")
	must(t, os.Remove(r.host.Root()+rbln.DriverReadyMarker))
	must(t, r.Delete(t.Context(), plugin))
	r.awaitOffered(upTo(8)...)
	r.hold(0).end()

	// The same for an agent that comes after all the vendor's pods have gone, but not where they never were.
	r.stop()
	must(t, os.Remove(r.host.Root()+rbln.DriverAdoptedMarker))
	must(t, os.RemoveAll(r.config.StateDir))
	must(t, os.RemoveAll(r.config.PluginsDir))
	r.restart()
	r.awaitReason(v1alpha1.NodeReady, "DriverMissing")
	r.checkpoint()
	r.restart()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	r.hold(1)
}

func TestTakeoverForgetsOurEarlierDriverPod(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.Driver = sim.DriverContainer
	r := vendorRig(t, v1alpha1.APIDRA, hardware)
	r.write(r.config.RunDir+"/driver/loaded.json", `{"id":"ours","version":"1.0.0"}`)
	r.start()
	r.awaitStatus("our driver", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.ID == "ours" })
	must(t, r.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: "their-driver"},
		Spec: corev1.PodSpec{NodeName: r.name, Containers: []corev1.Container{{
			Name: "rbln-driver-container", Image: "none", SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		}}},
	}))
	r.awaitStatus("an unknown driver", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.ID == "" })
	r.awaitReason(v1alpha1.NodeReady, "Ready")
}

// The node was given back in between, so the ledger has holders that the vendor's plugins have replaced.
func TestSecondTakeover(t *testing.T) {
	t.Parallel()
	t.Run("limits", func(t *testing.T) {
		r := vendorRig(t, v1alpha1.APIDevicePlugin, sim.CA22x8())
		first := r.pod(container{limit: 2})
		must(t, r.host.CreateGroup(1, r.addresses(0, 1)...))
		r.checkpoint(r.vendorBooking(first, 1, 0, 1))
		r.start()
		r.awaitListed(0, 1)
		r.stop()

		// The successor has no process yet, so only the kubelet knows that its group is in use.
		must(t, r.Delete(t.Context(), first))
		second := r.pod(container{limit: 1})
		must(t, errors.Join(r.host.DestroyGroup(1), r.host.CreateGroup(1, r.address(0)), r.host.ResetCalls()))
		r.checkpoint(r.vendorBooking(second, 1, 0))
		r.listResource(resourceName, second.Name, vendorNames(0))
		r.restart()
		r.awaitListed(0)
		r.wantGroup(1, 0)
		r.wantNoGroupChanges()
	})
	t.Run("claims", func(t *testing.T) {
		r := vendorRig(t, v1alpha1.APIDRA, sim.CA22x8())
		moved := r.vendorClaim(0)
		r.pod(uses(moved.Name))
		r.vendorPrepare(moved, 1, 0)
		r.start()
		r.awaitOffered(allBut(0)...)
		r.stop()

		// A claim keeps its UID from one allocation to the next.
		must(t, r.Get(t.Context(), client.ObjectKeyFromObject(moved), moved))
		again := moved.Status.DeepCopy()
		again.Allocation.Devices.Results[0].Device, moved.Status = "rbln3", resourceapi.ResourceClaimStatus{}
		must(t, r.Status().Update(t.Context(), moved))
		moved.Status = *again
		must(t, errors.Join(r.Status().Update(t.Context(), moved), r.host.DestroyGroup(1)))
		other := r.vendorClaim(0)
		r.pod(uses(other.Name))
		answers := []prepared{r.vendorPrepare(moved, 1, 3), r.vendorPrepare(other, 2, 0)}
		must(t, r.host.ResetCalls())
		tap := r.tap()
		tap.noClaimList.Store(true)
		r.restart()
		eventually(t, func() error {
			if !strings.Contains(r.awaitReason(v1alpha1.NodeReady, "TakingOver"), "claims") {
				return os.ErrNotExist
			}
			return nil
		})
		tap.noClaimList.Store(false)
		r.awaitOffered(allBut(0, 3)...)
		r.wantExactly(answers[0], 3)
		r.wantExactly(answers[1], 0)
		r.wantNoGroupChanges()
	})
}

func TestNoTakeoverWithoutATraceOfTheVendor(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.tap().noClaimList.Store(true) }, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		h := r.hold(0)
		r.restart()
		r.awaitReason(v1alpha1.NodeReady, "Ready")
		h.end()
		r.awaitNoSpecs()
		if files, _ := filepath.Glob(r.config.StateDir + "/vendor*"); len(files) > 0 || strings.Contains(r.logged(), "vendor") {
			t.Errorf("the agent took the node over, and wrote %v", files)
		}
	})
}
