package agent_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestFreeIsWhatTheSchedulerCouldGive(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.withMetrics()
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)
	awaitFree := func(count int32, metrics series) v1alpha1.RBLNNodeStatus {
		t.Helper()
		r.awaitSeries(metrics)
		return r.awaitStatus("another count of free chips", func(s v1alpha1.RBLNNodeStatus) bool { return s.Free == count })
	}

	// The init container has ended. Its successors use three chips, and the kubelet keeps the fourth.
	pod := r.pod(container{limit: 4, init: true}, container{limit: 1}, container{limit: 2})
	r.checkpoint(r.booking(pod, r.deviceNames(0, 1, 2, 3), &api.ContainerAllocateResponse{}))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
	must(t, r.Status().Update(t.Context(), pod))
	status := awaitFree(4, series{"rbln_node_devices state=free": "4", "rbln_node_devices state=held": "4"})
	if got := status.Devices[3].BookedFor; got != pod.Namespace+"/"+pod.Name {
		t.Errorf("the fourth chip is booked for %q", got)
	}

	r.patchObject(r.object(), `{"spec":{"cordoned":true}}`)
	awaitFree(0, series{"rbln_node_devices state=free": "0", "rbln_node_devices state=withheld": "4", "rbln_node_largest_free_shape": "0"})
	r.awaitHealthy(resourceName, upTo(8)...)
	r.patchObject(r.object(), `{"spec":{"cordoned":false}}`)

	// The checkpoint outlasts the pod.
	pod.Status.Phase = corev1.PodSucceeded
	must(t, r.Status().Update(t.Context(), pod))
	awaitFree(8, series{"rbln_node_devices state=free": "8"})
}
