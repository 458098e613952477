package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/tests/sim"
)

func (r *rig) node() *corev1.Node {
	r.t.Helper()
	node := &corev1.Node{}
	must(r.t, r.Get(r.t.Context(), client.ObjectKey{Name: r.name}, node))
	return node
}

func TestDeletedSliceComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.HoldDown = time.Hour
	r.start()
	wipe := func(chips ...int) {
		slice := r.awaitOffered(chips...)
		must(t, r.Delete(t.Context(), &slice))
	}
	wipe(upTo(8)...) // just after its creation
	wipe(upTo(8)...)
	must(t, r.host.SetStatus(r.address(0), sim.Fault))
	wipe(allBut(0)...) // just after an update
	r.awaitReason(v1alpha1.NodeDegraded, "NPUUnhealthy")
	wipe(allBut(0)...) // at rest
	r.awaitOffered(allBut(0)...)
}

func TestSliceFollowsANodeThatRegistersAgain(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	must(t, r.Delete(t.Context(), r.node()))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.name}}
	must(t, r.Create(t.Context(), node))
	eventually(t, func() error {
		object := r.object()
		object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: r.name, UID: node.UID}}
		return r.Update(t.Context(), object)
	})
	eventually(t, func() error {
		slice := r.awaitOffered(upTo(8)...)
		if slice.OwnerReferences[0].UID == node.UID {
			return nil
		}
		return errors.Join(errors.New("the slice belongs to the old Node"), r.Delete(t.Context(), &slice)) // as the garbage collector would
	})
}

func TestRegistrationSurvivesWipesAtEveryStage(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.config.HealthPort = freePort(r.t) }, func(t *testing.T, r *rig) {
		for stage := range 6 {
			r.start()
			time.Sleep(time.Duration(stage*stage) * 10 * time.Millisecond) // from before the first socket to after the registration
			for _, pattern := range []string{r.config.RegistrarDir + "/*", r.config.PluginsDir + "/*/*"} {
				sockets, _ := filepath.Glob(pattern)
				for _, socket := range sockets {
					must(t, os.RemoveAll(socket))
				}
			}
			r.startKubelet()
			r.awaitAvailable(upTo(8)...)
			r.hold(stage)
			eventually(t, func() error { return r.probe("/readyz") })
		}
	})
}

func TestWrongKubeletDirectoryIsNamed(t *testing.T) {
	inBothAPIs(t, func(r *rig) {
		r.config.HealthPort = freePort(r.t)
		elsewhere := filepath.Join(filepath.Dir(r.config.StateDir), "elsewhere")
		must(r.t, os.Mkdir(elsewhere, 0o755))
		r.config.RegistrarDir, r.config.DevicePluginsDir = elsewhere, elsewhere
	}, func(t *testing.T, r *rig) {
		setting := "devicePlugin.kubeletDevicePluginsDirectoryPath"
		if r.usesDRA() {
			setting = "draKubeletPlugin.kubeletRegistrarDirectoryPath"
			r.awaitOffered(upTo(8)...)
		}
		eventually(t, func() error {
			if message := r.awaitReason(v1alpha1.NodeReady, "NotPublished"); !strings.Contains(message, setting) {
				return fmt.Errorf("message = %q", message)
			}
			return nil
		})
		must(t, r.probe("/healthz"))
		wantError(t, r.probe("/readyz"), "503")
	})
}

func TestNotReadyUntilTheSliceIsReadBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.HealthPort = freePort(t)
	api := r.tap()
	api.noSlices.Store(true)
	r.start()
	eventually(t, func() error {
		if message := r.awaitReason(v1alpha1.NodeReady, "NotPublished"); !strings.Contains(message, "ResourceSlice") {
			return fmt.Errorf("message = %q", message)
		}
		return nil
	})
	wantError(t, r.probe("/readyz"), "503")
	api.noSlices.Store(false)
	eventually(t, func() error { return r.probe("/readyz") })
	if len(r.slices()) != 1 {
		t.Error("ready with no slice")
	}
}

func TestWrongHostRootIsNamed(t *testing.T) {
	config := agent.Defaults()
	config.HostRoot = t.TempDir()
	wantError(t, agent.Run(t.Context(), config, nil), "HOST_ROOT")
}
