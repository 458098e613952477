package agent_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/sim"
)

// shutdownRig is a running node whose agent has a ShutdownTimeout.
func shutdownRig(t *testing.T, api v1alpha1.API, timeout time.Duration) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.ShutdownTimeout = timeout
	r.setAPI(api)
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	return r
}

// beginStop tells the agent to stop, and returns a check that passes once it has.
func (r *rig) beginStop() (stopped func() error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.stop()
	}()
	return func() error {
		select {
		case <-done:
			return nil
		default:
			return errors.New("the agent still runs")
		}
	}
}

// awaitShutdownWait waits until a stopping agent logs what it waits for.
func (r *rig) awaitShutdownWait(stopped func() error, reason string) {
	r.t.Helper()
	eventually(r.t, func() error {
		if stopped() == nil {
			r.t.Fatalf("the agent stopped without waiting for %s", reason)
		}
		if !strings.Contains(r.logged(), reason) {
			return fmt.Errorf("the agent does not wait for %s", reason)
		}
		return nil
	})
}

func (r *rig) patchObject(object client.Object, patch string) {
	r.t.Helper()
	must(r.t, r.Patch(r.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func TestShutdownWaitsForTheTaintAndForBoundPods(t *testing.T) {
	r := shutdownRig(t, v1alpha1.APIDevicePlugin, 3*time.Minute)
	r.pod(container{}) // a pod without NPUs needs no device plugin
	stopped := r.beginStop()
	r.awaitShutdownWait(stopped, rbln.RestartTaint)

	pod := r.pod(container{limit: 2})
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.name}}
	r.patchObject(node, fmt.Sprintf(`{"spec":{"taints":[{"key":%q,"effect":"NoSchedule"}]}}`, rbln.RestartTaint))
	r.awaitShutdownWait(stopped, "admit pod "+r.name+"/"+pod.Name)
	r.awaitHealthy(resourceName, upTo(8)...)
	answer := r.allocate(0, 1)
	r.list(pod.Name, 0, 1)
	r.startContainer(answer)

	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionFalse}}
	must(t, r.Status().Update(t.Context(), pod))
	eventually(t, stopped)
}

func TestShutdownGivesUpWithoutAController(t *testing.T) {
	r := shutdownRig(t, v1alpha1.APIDevicePlugin, 300*time.Millisecond)
	eventually(t, r.beginStop())
}

// The timeouts here are longer than eventually waits, so an agent that lingers fails the test.
func TestShutdownIsImmediateWhereNoPodCanFail(t *testing.T) {
	t.Parallel()
	t.Run("DRA", func(t *testing.T) {
		r := shutdownRig(t, v1alpha1.APIDRA, 3*time.Minute)
		eventually(t, r.beginStop())
	})
	t.Run("withdrawn", func(t *testing.T) {
		r := shutdownRig(t, v1alpha1.APIDevicePlugin, 3*time.Minute)
		r.runLimitsPod(0)
		r.patchObject(r.object(), `{"spec":{"withdrawal":"the operator is being uninstalled"}}`)
		eventually(t, r.beginStop())
	})
	t.Run("no chip in service", func(t *testing.T) {
		r := shutdownRig(t, v1alpha1.APIDevicePlugin, 3*time.Minute)
		r.patchObject(r.object(), fmt.Sprintf(`{"spec":{"outOfService":%q}}`, strings.Join(r.deviceNames(upTo(8)...), ",")))
		eventually(t, r.beginStop())
	})
	t.Run("node shuts down", func(t *testing.T) {
		r := shutdownRig(t, v1alpha1.APIDevicePlugin, 3*time.Minute)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.name}}
		notReady := client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))
		must(t, r.Status().Patch(t.Context(), node, notReady))
		eventually(t, r.beginStop())
	})
}
