package agent_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/tests/sim"
)

// tryStart starts one of a pod's containers, and leaves it running.
func (r *rig) tryStart(pod *corev1.Pod, name string, devices prepared) (runtimetest.Container, error) {
	created, err := r.create(pod.UID, name, devices)
	if err != nil {
		return created, err
	}
	return created, created.Start()
}

// mustStart is tryStart for a container that must start at its first try, in a group of exactly these chips.
func (r *rig) mustStart(pod *corev1.Pod, name string, devices prepared, chips ...int) runtimetest.Container {
	r.t.Helper()
	started, err := r.tryStart(pod, name, devices)
	must(r.t, err)
	r.wantRunningWith(started, chips...)
	return started
}

func (r *rig) wantRunningWith(running runtimetest.Container, chips ...int) {
	r.t.Helper()
	s, err := r.identify(running.Spec)
	must(r.t, err)
	must(r.t, r.compare(s, chips, chips))
}

func (r *rig) awaitExactly(devices prepared, chips ...int) {
	r.t.Helper()
	eventually(r.t, func() error { return r.check(devices, chips, chips) })
}

// stagedPod has an init container with chips 0 to 3, and then two containers with two of them each.
func (r *rig) stagedPod() (*corev1.Pod, *claim) {
	c := r.claimOf(request{name: "left", chips: []int{0, 1}}, request{name: "right", chips: []int{2, 3}})
	return r.pod(container{uses: []string{c.Name}, init: true}, uses(c.Name+"/left"), uses(c.Name+"/right")), c
}

// A kubelet that has restarted prepares its claims again.
func TestSecondPrepareLeavesAnInitContainerItsGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	pod, c := r.stagedPod()
	initial := r.mustStart(pod, "c0", r.prepare(c), 0, 1, 2, 3)
	devices := r.prepare(c)
	r.wantRunningWith(initial, 0, 1, 2, 3)

	must(t, initial.Stop())
	r.awaitExactly(devices.request("left"), 0, 1)
}

func TestEachContainerAfterAnInitContainerHasItsOwnGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	pod, c := r.stagedPod()
	devices := r.prepare(c)
	initial := r.mustStart(pod, "c0", devices, 0, 1, 2, 3)

	// The kubelet retries a container that cannot be created, where a refusal would end a pod that never restarts.
	for range 2 {
		_, err := r.create(pod.UID, "c1", devices.request("left"))
		wantError(t, err, "unresolvable CDI devices")
		pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "c0", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		must(t, r.Status().Update(t.Context(), pod))
		r.restart()
		r.awaitReason(v1alpha1.NodeReady, "Ready")
	}
	r.wantRunningWith(initial, 0, 1, 2, 3)

	must(t, initial.Stop())
	left := r.mustStart(pod, "c1", devices.request("left"), 0, 1)
	right := r.mustStart(pod, "c2", devices.request("right"), 2, 3)

	// After a reboot the init container runs again, although the pod's status says that it is done.
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
	must(t, r.Status().Update(t.Context(), pod))
	must(t, left.Stop())
	must(t, right.Stop())
	r.reboot()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	devices = r.prepare(c)
	must(t, r.mustStart(pod, "c0", devices, 0, 1, 2, 3).Stop())
	must(t, r.mustStart(pod, "c1", devices.request("left"), 0, 1).Stop())
	r.unprepare(c)
	r.awaitClean()
}

func TestInitContainerThatFailsGetsItsGroupBack(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	pod, c := r.stagedPod()
	devices := r.prepare(c)
	must(t, r.mustStart(pod, "c0", devices, 0, 1, 2, 3).Stop())

	// The kubelet's first restart comes before the pod's status shows the failure.
	_, err := r.tryStart(pod, "c0", devices)
	wantError(t, err, "its RSD group would have")
	var second runtimetest.Container
	eventually(t, func() (err error) {
		second, err = r.tryStart(pod, "c0", devices)
		return err
	})
	r.wantRunningWith(second, 0, 1, 2, 3)
	must(t, second.Stop())

	failed := &corev1.ContainerStateTerminated{ExitCode: 1, ContainerID: "cri-o://" + second.ID()}
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "c0", State: corev1.ContainerState{Terminated: failed}}}
	must(t, r.Status().Update(t.Context(), pod))
	eventually(t, func() error {
		if groups := r.host.Groups(); len(groups) != 1 {
			return fmt.Errorf("the groups are %v, want the init container's", groups)
		}
		return nil
	})
}

func TestInitContainersWithFewerChipsOrOtherChips(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claimOf(request{name: "warm", chips: []int{0}}, request{name: "rest", chips: []int{1}})
	alone := r.claim(7)
	pod := r.pod(container{uses: []string{c.Name + "/warm"}, init: true}, container{uses: []string{alone.Name}, init: true}, uses(c.Name))
	devices := r.prepare(c, alone)
	must(t, r.mustStart(pod, "c0", devices.request("warm"), 0).Stop())
	must(t, r.mustStart(pod, "c1", devices.request("npu"), 7).Stop())
	r.mustStart(pod, "c2", devices[:2], 0, 1)
}

func TestContainersThatRunTogetherCannotOverlap(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claimOf(request{name: "left", chips: []int{0}}, request{name: "right", chips: []int{1}})
	pod := r.pod(uses(c.Name), uses(c.Name+"/right"))
	_, err := r.tryPrepare(c)
	wantError(t, err, pod.Name, "containers that run together")
	r.awaitClean()
}

func TestLaterPodWithOnlyOneOfTwoClaims(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	x, y := r.claim(0, 1), r.claim(2, 3)
	both := r.pod(uses(x.Name, y.Name))
	devices := r.prepare(x, y)
	running := r.mustStart(both, "c0", devices, 0, 1, 2, 3)

	// The kubelet prepares nothing for this pod.
	alone := r.pod(uses(x.Name))
	_, err := r.tryStart(alone, "c0", devices[:2])
	wantError(t, err, "its RSD group would have", r.deviceName(3), "same claims")
	r.wantRunningWith(running, 0, 1, 2, 3)
	must(t, running.Stop())
	must(t, r.mustStart(both, "c0", devices, 0, 1, 2, 3).Stop())

	must(t, r.Delete(t.Context(), both))
	r.unprepare(y)
	r.awaitOffered(upTo(8)...)
	r.wantExactly(r.prepare(r.claim(2, 3)), 2, 3)
	r.awaitExactly(devices[:2], 0, 1)
}

// A pod that is bound by hand has no reservation, so its claims can be deleted and are then no longer charged.
func TestUnreservedPodKeepsNoChipsInAGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	x, y := r.claim(0, 1), r.claim(2, 3)
	both := r.pod(uses(x.Name, y.Name))
	devices := r.prepare(x, y)
	unreserved := both.DeepCopy()
	unreserved.Name, unreserved.ResourceVersion, unreserved.UID = "unreserved", "", ""
	must(t, r.Create(t.Context(), unreserved))

	must(t, r.Delete(t.Context(), both))
	r.unprepare(y)
	r.awaitExactly(devices[:2], 0, 1)
	r.awaitOffered(upTo(8)...)
}

func TestLaterPodThatCombinesClaims(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	x, y, fresh := r.claim(0), r.claim(1), r.claim(2)
	apart := r.pod(uses(x.Name), uses(y.Name))
	devices := r.prepare(x, y)
	running := r.mustStart(apart, "c0", devices[:1], 0)

	together := r.pod(uses(x.Name, y.Name))
	_, err := r.tryStart(together, "c0", devices)
	wantError(t, err, "same claims")
	withFresh := r.pod(uses(x.Name, fresh.Name))
	_, err = r.tryPrepare(fresh)
	wantError(t, err, apart.Name, "same claims")

	// Even a pod that has been deleted by force keeps its group for as long as its container runs.
	must(t, r.Delete(t.Context(), withFresh))
	must(t, r.Delete(t.Context(), apart))
	eventually(t, func() error {
		if _, err := r.create(together.UID, "c0", devices[:1]); err == nil {
			return fmt.Errorf("the group of %s is still open", x.Name)
		}
		return nil
	})
	r.wantRunningWith(running, 0)
	must(t, running.Stop())
	r.awaitExactly(devices, 0, 1)
}

func TestFirstOfTwoPodsThatShareAClaimDecides(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	shared, own := r.claim(0), r.claim(1)
	modest := r.pod(uses(shared.Name))
	r.pod(uses(shared.Name, own.Name))
	devices := r.prepare(shared)
	r.wantExactly(devices, 0)
	_, err := r.tryPrepare(own)
	wantError(t, err, modest.Name, "same claims")

	must(t, r.Delete(t.Context(), modest))
	eventually(t, func() error {
		more, err := r.tryPrepare(own)
		if err != nil {
			return err
		}
		return r.check(slices.Concat(devices, more), []int{0, 1}, []int{0, 1})
	})
}

func TestEarlyUnprepareLeavesARunningContainerItsGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claim(0, 1)
	running := r.mustStart(r.pod(uses(c.Name)), "c0", r.prepare(c), 0, 1)
	r.unprepare(c)
	r.awaitOffered(allBut(0, 1)...)
	r.wantRunningWith(running, 0, 1)
	must(t, running.Stop())
	r.awaitClean()
	r.awaitOffered(upTo(8)...)
}
