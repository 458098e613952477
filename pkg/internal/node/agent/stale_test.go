package agent_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// A recreated RBLNNode counts its generations from 1 again, as it did when the agent found the node empty.
func TestChangeOverChecksAgainForARecreatedRBLNNode(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	allocated := r.claim(0)
	must(t, r.Delete(t.Context(), r.object()))
	spec := v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDevicePlugin}
	must(t, r.Create(t.Context(), &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: r.name}, Spec: spec}))
	r.awaitWaiting(allocated.Name)
	must(t, r.Delete(t.Context(), allocated))
	r.awaitHealthy(resourceName, upTo(8)...)
}

func TestFinishedNamesakeDoesNotReleaseAStartingContainer(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.setAPI(v1alpha1.APIDevicePlugin)
	frozen := r.tapPodWatch()
	old := r.pod(container{limit: 1})
	successor := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: old.Name}, Spec: old.Spec}
	old.Status.Phase = corev1.PodSucceeded
	must(t, r.Status().Update(t.Context(), old))
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)

	frozen.Store(true)
	must(t, r.Delete(t.Context(), old))
	must(t, r.Create(t.Context(), successor))
	starting := r.allocate(0)
	r.list(successor.Name, 0)
	r.startContainer(starting)
	r.awaitAudits()
	must(t, r.checkAllocation(starting))

	// An older kubelet goes on listing a pod that has finished.
	successor.Status.Phase = corev1.PodSucceeded
	must(t, r.Status().Update(t.Context(), successor))
	r.awaitClean()
}

func TestOutdatedListDoesNotReleaseAStartingContainer(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	starting, _ := r.runLimitsPod(0)
	started := make(chan error, 1)
	r.manager.duringEmptyList.Store(new(func() { started <- r.preStart(0) }))
	must(t, <-started)
	r.awaitAudits()
	must(t, r.checkAllocation(starting))
}

func TestInitContainerThatTheCacheLacksKeepsItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.setAPI(v1alpha1.APIDevicePlugin)
	frozen := r.tapPodWatch()
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)

	frozen.Store(true)
	r.pod(container{limit: 2, init: true}, container{})
	initial := r.allocate(0, 1) // PodResources never lists an init container's devices.
	r.startContainer(initial)
	r.awaitAudits()
	must(t, r.checkAllocation(initial))
}

// tapPodWatch returns a switch. Once it is set, the next agent's watch of its pods delivers nothing more.
func (r *rig) tapPodWatch() *atomic.Bool {
	frozen := &atomic.Bool{}
	r.cluster = rest.CopyConfig(r.cluster)
	r.cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && strings.HasSuffix(request.URL.Path, "/pods") && request.URL.Query().Has("watch") {
				response.Body = frozenBody{response.Body, frozen, request.Context().Done()}
			}
			return response, err
		})
	})
	return frozen
}

type frozenBody struct {
	io.ReadCloser
	frozen *atomic.Bool
	ended  <-chan struct{}
}

func (b frozenBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if b.frozen.Load() {
		<-b.ended
		return 0, io.EOF
	}
	return n, err
}
