package agent_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/tests/sim"
)

// awaitWaiting waits until a change of API names what holds it up, and checks that nothing is offered.
func (r *rig) awaitWaiting(blocker string) {
	r.t.Helper()
	r.awaitStatus("a wait for "+blocker, func(s v1alpha1.RBLNNodeStatus) bool {
		ready := meta.FindStatusCondition(s.Conditions, v1alpha1.NodeReady)
		return ready != nil && ready.Reason == "ChangingAPI" && strings.Contains(ready.Message, blocker) && s.API == v1alpha1.APINone && s.Free == 0
	})
	eventually(r.t, func() error {
		for _, device := range r.manager.plugin(resourceName).devices {
			if device.Health == "Healthy" {
				return fmt.Errorf("the device plugin offers %s", device.ID)
			}
		}
		if slices := r.slices(); len(slices) > 0 {
			return fmt.Errorf("the node has a slice with %d devices", len(slices[0].Spec.Devices))
		}
		return nil
	})
}

func (r *rig) advertise(count int) {
	r.t.Helper()
	node := &corev1.Node{}
	node.Name = r.name
	patch := fmt.Appendf(nil, `{"status":{"capacity":{%[1]q:"8"},"allocatable":{%[1]q:"%d"}}}`, resourceName, count)
	must(r.t, r.Status().Patch(r.t.Context(), node, client.RawPatch(types.MergePatchType, patch)))
}

func TestChangeOverToDRA(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	r.advertise(8)
	running, end := r.runLimitsPod(0, 1)
	pending := r.schedule(r.pod(container{limit: 1})) // bound, but the kubelet has not started it
	r.setAPI(v1alpha1.APIDRA)
	r.awaitWaiting(pending.Name)

	r.restart()
	r.awaitWaiting("Pod " + r.name + "/pod1")
	r.awaitHealthy(resourceName)
	r.startContainer(running)
	end()
	must(t, r.Delete(t.Context(), pending))
	r.awaitWaiting("stop advertising " + resourceName)
	r.advertise(0)

	r.awaitOffered(upTo(8)...)
	if last := r.manager.plugin(resourceName); last.options.PreStartRequired || len(last.devices) > 0 {
		t.Errorf("the kubelet is left with %v and %d devices; it would fail limits pods that come through DRA", last.options, len(last.devices))
	}
	r.wantExactly(r.prepare(r.claim(0)), 0)
}

func TestChangeOverToTheDevicePlugin(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	running, allocated := r.claim(0, 1), r.claim(2)
	r.prepare(r.claimOf(request{name: "all", chips: upTo(8), admin: true})) // holds nothing, so delays nothing
	devices := r.prepare(running)
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.awaitWaiting(running.Name)

	r.restart()
	r.awaitWaiting(running.Name)
	r.wantExactly(devices, 0, 1)
	r.unprepare(running)
	must(t, r.Delete(t.Context(), running))
	r.awaitWaiting(allocated.Name)
	r.wantExactly(r.prepare(allocated), 2)
	r.unprepare(allocated)
	must(t, r.Delete(t.Context(), allocated))

	r.awaitHealthy(resourceName, upTo(8)...)
	r.runLimitsPod(0)
	late := r.claim(5)
	_, err := r.tryPrepare(late)
	wantError(t, err, "changed to the device plugin")
	r.unprepare(late)
}

// The scheduler may still be binding a pod that it placed before the devices were withdrawn.
func TestChangeOverWatchesAnEmptyNodeForAWhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.Timeouts = timeouts.Scaled(1.2)
	r.start()
	r.awaitOffered(upTo(8)...)
	asked := time.Now()
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.awaitHealthy(resourceName, upTo(8)...)
	if took, least := time.Since(asked), r.config.Timeouts.Binding; took < least {
		t.Errorf("the node changed over after %s, want at least %s", took, least)
	}
}

func TestChangeOverCanBeCalledOff(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claim(0)
	devices := r.prepare(c)
	for _, detour := range []v1alpha1.API{v1alpha1.APIDevicePlugin, v1alpha1.APINone} {
		r.setAPI(detour)
		r.awaitStatus("no API", func(s v1alpha1.RBLNNodeStatus) bool { return s.API == v1alpha1.APINone && len(r.slices()) == 0 })
		r.setAPI(v1alpha1.APIDRA)
		r.awaitOffered(upTo(8)...)
		r.awaitReason(v1alpha1.NodeReady, "Ready")
	}
	r.wantExactly(devices, 0)
}
