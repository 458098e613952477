package kube

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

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
