package agent_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// These tests make only pods that the Pod Security level baseline admits, and that must not affect other tenants.

func TestTenantsPodsAreNotTheVendors(t *testing.T) {
	inBothAPIs(t, func(r *rig) {
		must(r.t, r.Create(r.t.Context(), r.daemonSetPod("rbln-device-plugin")))
		must(r.t, r.Create(r.t.Context(), r.daemonSetPod("my-device-plugin", "rebellions.ai/npu.deploy.device-plugin")))
	}, func(t *testing.T, r *rig) {
		// A new agent offers nothing before it has seen the node's pods.
		r.awaitAvailable(upTo(8)...)
		r.hold(0).end()
		r.awaitClean()
		if strings.Contains(r.logged(), "vendor") {
			t.Error("the agent took a tenant's pod for the vendor's")
		}
	})
}

func TestTenantsContainerIsNotTheVendorsDriver(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.Driver = sim.DriverContainer
	r := vendorRig(t, v1alpha1.APIDRA, hardware)
	r.write(r.config.RunDir+"/driver/loaded.json", `{"id":"ours","version":"1.0.0"}`)
	pod := r.daemonSetPod("driver")
	pod.Spec.Containers[0].Name = "rbln-driver-container"
	must(t, r.Create(t.Context(), pod))
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	if driver := r.object().Status.Driver; driver.ID != "ours" {
		t.Errorf("the agent has disowned its driver: %+v", driver)
	}
}

func TestInitialisingPodKeepsOnlyItsOwnRecords(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	slow := r.pod(container{limit: 2, init: true}, container{})
	initial, neighbour := r.allocate(0, 1), r.hold(2)
	r.checkpoint(r.booking(slow, r.deviceNames(0, 1), initial.ContainerAllocateResponse))
	r.startContainer(initial)
	r.admit(r.pod(container{limit: 1, init: true}, container{})) // The kubelet has given this pod nothing.

	neighbour.end()
	r.awaitStatus("only the init container's chips as held", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 6 && len(s.Holders) == 1
	})
	r.awaitAudits()
	must(t, r.checkAllocation(initial))
}

// A kubelet ignores a limit on a resource that its Node does not have, so such a pod runs without NPUs.
func TestLimitsPodWithoutDevicesDelaysNothing(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"change of API": func(r *rig) {
			r.setAPI(v1alpha1.APIDRA)
			r.awaitOffered(upTo(8)...)
		},
		"withdrawal": func(r *rig) {
			r.setFence("driver upgrade", "")
			r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := pluginRig(t, sim.CA22x8())
			r.admit(r.pod(container{limit: 1}))
			r.pod(container{limit: 1}) // The scheduler has not placed this pod, and the kubelet has yet to refuse it.
			change(r)
		})
	}
}

func TestChangeOverWaitsForAnAdmittedPodThatHasNotStarted(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	pulling := r.pod(container{limit: 1, init: true}, container{})
	answer := r.allocate(0).ContainerAllocateResponse
	r.checkpoint(r.booking(pulling, r.deviceNames(0), answer))
	r.admit(pulling)
	r.setAPI(v1alpha1.APIDRA)
	r.awaitWaiting(fmt.Sprintf("Pod %s/%s", r.name, pulling.Name))
}

// schedule gives a pod the condition that the scheduler's binding sets.
func (r *rig) schedule(pod *corev1.Pod) *corev1.Pod {
	r.t.Helper()
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}
	must(r.t, r.Status().Update(r.t.Context(), pod))
	return pod
}

// admit gives a pod the status with which the kubelet accepts it.
func (r *rig) admit(pod *corev1.Pod) {
	r.t.Helper()
	pod.Status.StartTime = new(metav1.Now())
	r.schedule(pod)
}
