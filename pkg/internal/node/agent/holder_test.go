package agent_test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/tests/sim"
)

// inBothAPIs runs a test on a node of each API, with eight chips. prepare may change the node before its agent starts.
func inBothAPIs(t *testing.T, prepare func(*rig), test func(*testing.T, *rig)) {
	t.Parallel()
	for _, api := range []v1alpha1.API{v1alpha1.APIDRA, v1alpha1.APIDevicePlugin} {
		t.Run(string(api), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, defaultServer, sim.CA22x8())
			r.setAPI(api)
			if prepare != nil {
				prepare(r)
			}
			r.start()
			test(t, r)
		})
	}
}

func (r *rig) usesDRA() bool { return r.object().Spec.API == v1alpha1.APIDRA }

// awaitAvailable waits until exactly these chips can be scheduled, through the node's API.
func (r *rig) awaitAvailable(chips ...int) {
	r.t.Helper()
	if r.usesDRA() {
		r.awaitOffered(chips...)
	} else {
		r.awaitHealthy(resourceName, chips...)
	}
}

func allBut(chips ...int) []int {
	return slices.DeleteFunc(upTo(8), func(chip int) bool { return slices.Contains(chips, chip) })
}

// holder is a pod with some chips, through either API.
type holder struct {
	r      *rig
	pod    string
	podUID types.UID
	chips  []int
	// booking is a limits pod's entry for the kubelet's checkpoint.
	booking booking
	// start does what the kubelet does before the pod's first container, and see what the runtime does for each.
	start func() error
	see   func() (sight, error)
	end   func()
}

// newHolder returns a pod that has been scheduled and has not started.
func (r *rig) newHolder(chips ...int) *holder {
	r.t.Helper()
	h := &holder{r: r, chips: chips}
	if r.usesDRA() {
		c := r.claim(chips...)
		pod := r.pod(uses(c.Name))
		var devices prepared
		h.pod, h.podUID = pod.Name, pod.UID
		h.start = func() (err error) { devices, err = r.tryPrepare(c); return err }
		h.see = func() (sight, error) { return r.inject(devices) }
		h.end = func() { r.unprepare(c) }
		return h
	}
	eventually(r.t, func() error {
		if r.manager.plugin(resourceName).gone {
			return fmt.Errorf("%s is not registered", resourceName)
		}
		return nil
	})
	a := r.allocate(chips...)
	pod := r.pod(container{limit: int64(len(chips))})
	h.pod, h.podUID = pod.Name, pod.UID
	h.booking = r.booking(pod, r.deviceNames(chips...), a.ContainerAllocateResponse)
	r.list(h.pod, chips...)
	h.start = func() error { return r.preStart(chips...) }
	h.see = func() (sight, error) { return r.follow(a) }
	h.end = func() { r.list(h.pod) }
	return h
}

// hold returns a pod that runs.
func (r *rig) hold(chips ...int) *holder {
	r.t.Helper()
	h := r.newHolder(chips...)
	must(r.t, h.start())
	must(r.t, h.check())
	return h
}

// check says whether a container that started now would have exactly the holder's chips and their group.
func (h *holder) check() error {
	s, err := h.see()
	if err != nil {
		return err
	}
	return h.r.compare(s, h.chips, h.chips)
}

// run shows the pod's container among the host's processes.
func (h *holder) run() (exit func()) {
	h.r.t.Helper()
	s, err := h.see()
	must(h.r.t, err)
	s.spec.Annotations = runtimetest.NewSpec(string(h.podUID), "c0").Annotations
	return h.r.runSpec(s.spec)
}

// records returns the files of the ledger in dir.
func records(t testing.TB, dir string) []string {
	t.Helper()
	files, err := filepath.Glob(dir + "/ledger/*.json")
	if err != nil || len(files) == 0 {
		t.Fatalf("no record in %s (%v)", dir, err)
	}
	return files
}

// link is the agent's connection to the API server.
type link struct {
	cut, noClaimList, noSlices atomic.Bool
	writes                     atomic.Int32
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// tap counts the next agent's writes, and can fail its new requests.
func (r *rig) tap() *link {
	l := &link{}
	r.cluster = rest.CopyConfig(r.cluster)
	r.cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if path := request.URL.Path; l.cut.Load() || l.noClaimList.Load() && strings.HasSuffix(path, "/resourceclaims") ||
				l.noSlices.Load() && strings.Contains(path, "/resourceslices") {
				return nil, errors.New("the API server is down")
			}
			if request.Method != http.MethodGet && !strings.Contains(request.URL.RawQuery, "dryRun") {
				l.writes.Add(1)
			}
			return next.RoundTrip(request)
		})
	})
	return l
}
