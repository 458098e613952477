// Package admission is what the controller does as pods and claims are created. It converts `limits` into
// aligned claims, packs NPU pods onto few nodes, holds a namespace to its quota over every route, keeps reserved NPUs for
// the pods that have preempted them, and warns of claims that harm the scheduler.
//
// Every replica serves the webhooks. The leader also registers them, makes the templates that converted
// pods name, and replaces pods that wait for the wrong API.
package admission

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/internal/control/kube"
)

// Name is shared by the Service, the Secret with the certificate, and both webhook configurations. The chart creates
// the Service and the configurations, so an uninstall or a rollback removes them.
const Name = "rbln-admission"

// Options configure Register.
type Options struct {
	// Namespace is the namespace in which the operator runs.
	Namespace string
	// Listener has the same port as the Service.
	Listener *net.TCPListener
}

// Admission is what the rest of the controller sees of this package.
type Admission struct {
	registrar *registrar
	// Metrics reports what converted pods have asked for.
	Metrics prometheus.Collector
	// Workloads has the cluster's claims and DeviceClasses, and its unfinished pods that have NPU limits or any claim.
	// The objects are trimmed, and must not be changed. DRASynced is closed once the cache has them all.
	Workloads cache.Cache
	DRASynced <-chan struct{}
}

// Register adds the webhooks and their reconcilers to a manager.
func Register(ctx context.Context, mgr manager.Manager, watcher *kube.Watcher, options Options) (*Admission, error) {
	caches, err := newCaches(ctx, mgr, watcher, options.Namespace)
	if err != nil {
		return nil, fmt.Errorf("set up the caches for admission: %w", err)
	}
	keeper := &certificateKeeper{caches: caches, writer: mgr.GetClient(), live: mgr.GetAPIReader()}
	port := int32(options.Listener.Addr().(*net.TCPAddr).Port)
	registrar := &registrar{caches: caches, writer: mgr.GetClient(), live: mgr.GetAPIReader(), port: port}
	converter := &converter{caches: caches, live: mgr.GetAPIReader()}
	enforcer := newEnforcer(caches, mgr.GetClient(), mgr.GetAPIReader())
	caches.onPodAdded, caches.onDeleted = converter.unseen.remove, enforcer.queues.noteDeleted

	err = errors.Join(
		mgr.Add(caches),
		keeper.register(mgr),
		serve(mgr, options.Listener, caches, keeper, converter, enforcer),
		registrar.register(mgr),
		registerTemplates(mgr, caches),
		registerReplacer(mgr, converter, registrar),
	)
	return &Admission{
		registrar: registrar, Metrics: &limitsMetrics{caches: caches, elected: mgr.Elected()},
		Workloads: caches.workloads, DRASynced: caches.draSynced,
	}, err
}

// Status says what the webhooks do now.
type Status struct {
	// ConvertsLimits is true while pods with limits get claims.
	ConvertsLimits bool
	// Problem says why a webhook that is needed does not work, and how to mend that.
	Problem error
}

// Status returns the state of the webhooks. Only the leader registers them, so a standby always reports a Problem.
func (a *Admission) Status() Status { return a.registrar.status() }

// OnChange returns a source that queues the request whenever the Status changes. It takes one subscriber.
func (a *Admission) OnChange(request reconcile.Request) source.Source {
	return source.Func(func(_ context.Context, queue workQueue) error {
		a.registrar.subscribe(func() { queue.Add(request) })
		return nil
	})
}
