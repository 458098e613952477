package cluster

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

func TestActivePolicy(t *testing.T) {
	policy := func(name string, created int64, deleted *metav1.Time) v1beta1.RBLNClusterPolicy {
		return v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0), DeletionTimestamp: deleted}}
	}
	policies := []v1beta1.RBLNClusterPolicy{policy("leaving", 1, new(metav1.Now())), policy("a", 3, nil), policy("c", 2, nil), policy("b", 2, nil)}
	if got := ActivePolicy(policies[:1]); got != nil {
		t.Errorf("%s is active while it is being deleted", got.Name)
	}
	for range policies {
		policies = append(policies[1:], policies[0])
		if got := ActivePolicy(policies).Name; got != "b" {
			t.Errorf("active = %s, want b", got)
		}
	}
}

func TestWatcherFollowsTheServer(t *testing.T) {
	var code atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(code.Load())) }))
	defer server.Close()
	watcher := NewWatcher(discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient())
	changes := 0
	source := watcher.OnChange(func(context.Context) []reconcile.Request { changes++; return nil })
	if err := source.Start(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		code       int32
		dra, fails bool
		changes    int
	}{
		{code: http.StatusNotFound},
		{code: http.StatusOK, dra: true, changes: 1},
		{code: http.StatusServiceUnavailable, dra: true, fails: true, changes: 1},
		{code: http.StatusOK, dra: true, changes: 1},
		{code: http.StatusNotFound, changes: 2},
	} {
		code.Store(step.code)
		err := watcher.Refresh(t.Context())
		if (err != nil) != step.fails || watcher.Capabilities().DRA != step.dra || changes != step.changes {
			t.Errorf("%+v: error %v, %+v, %d changes", step, err, watcher.Capabilities(), changes)
		}
	}
}
