// Package kube is how the controller and its hooks talk to the API server: clients, informers,
// server-side apply, Node patches, finding the pods that hold NPUs, eviction and withdrawal.
package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/internal/control/config"
)

const (
	// refreshInterval bounds how long an upgrade of the control plane goes unnoticed.
	refreshInterval = time.Minute
	refreshTimeout  = 30 * time.Second
)

// LeaseName is the name of the vendor's Lease too, so that the vendor's controller and ours never act in one namespace
// at once.
const LeaseName = "91ec02eb.rebellions.ai"

// IsOpenShift asks discovery for ClusterVersion's API group. ClusterVersion is a CRD, so its group is served even while
// OpenShift's own API server is down.
func IsOpenShift(ctx context.Context, server rest.Interface) (bool, error) {
	err := server.Get().AbsPath("/apis/config.openshift.io/v1").Timeout(refreshTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("discover config.openshift.io/v1: %w", err)
	}
	return err == nil, nil
}

// Watcher keeps the Capabilities fresh, since discovery cannot be watched.
type Watcher struct {
	server rest.Interface

	mu          sync.Mutex
	current     config.Capabilities
	subscribers []func()
}

// NewWatcher returns a Watcher that knows nothing until its first Refresh.
func NewWatcher(server rest.Interface) *Watcher {
	return &Watcher{server: server}
}

// Capabilities returns the last answer.
func (w *Watcher) Capabilities() config.Capabilities {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current
}

// Refresh asks the API server. After an error the last answer stands.
func (w *Watcher) Refresh(ctx context.Context) error {
	err := w.server.Get().AbsPath("/apis", resourcev1.SchemeGroupVersion.String()).Timeout(refreshTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("discover %s: %w", resourcev1.SchemeGroupVersion, err)
	}
	found := config.Capabilities{DRA: err == nil}

	w.mu.Lock()
	changed, subscribers := found != w.current, w.subscribers
	w.current = found
	w.mu.Unlock()
	if changed {
		for _, notify := range subscribers {
			notify()
		}
	}
	return nil
}

// Start refreshes until ctx ends.
func (w *Watcher) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := w.Refresh(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Keeping the cluster's last known capabilities")
		}
	}, refreshInterval)
	return nil
}

// NeedLeaderElection is false, so that a standby replica takes over with a fresh answer.
func (w *Watcher) NeedLeaderElection() bool { return false }

// OnChange returns a source that queues the given requests whenever the Capabilities change.
func (w *Watcher) OnChange(requests func(context.Context) []reconcile.Request) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.subscribers = append(w.subscribers, func() {
			for _, request := range requests(ctx) {
				queue.Add(request)
			}
		})
		return nil
	})
}
