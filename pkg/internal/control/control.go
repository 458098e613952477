// Package control assembles the controller from the reconcilers in the packages below it.
package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"rbln-npu-operator/pkg/internal/control/admission"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/eviction"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/control/policy"
	"rbln-npu-operator/pkg/internal/control/preemption"
	"rbln-npu-operator/pkg/internal/control/restart"
	"rbln-npu-operator/pkg/internal/control/takeover"
	"rbln-npu-operator/pkg/internal/control/upgrade"
)

// Options configure Run.
type Options struct {
	Install config.Install
	// ProbeAddress serves /healthz and /readyz. Empty means no probes.
	ProbeAddress string
	// Metrics is where /metrics is served. Nil means nowhere.
	Metrics net.Listener
	// Admission is where the webhooks are served. Nil turns them off.
	Admission *net.TCPListener
	// Registries carries the check for driver images. Nil turns the check off.
	Registries http.RoundTripper
	// HandBack readies the cluster for a rollback to the vendor's release. No reconciler runs then.
	HandBack bool
}

// Run reconciles, while it is the leader, until ctx ends. The caller must then exit,
// because the lease is given up for the next replica.
func Run(ctx context.Context, restConfig *rest.Config, options Options) error {
	cached, err := cacheOptions(options.Install.Namespace)
	if err != nil {
		return err
	}
	mgr, err := manager.New(restConfig, manager.Options{
		Scheme: kube.Scheme(),
		Logger: log.FromContext(ctx),
		Cache:  cached,
		Client: client.Options{FieldOwner: kube.FieldOwner},
		// The names are unique in a manager, but a test process starts several.
		Controller:                    ctrlconfig.Controller{SkipNameValidation: ptr.To(true)},
		Metrics:                       metricsserver.Options{BindAddress: "0"}, // Package metrics has the server.
		HealthProbeBindAddress:        options.ProbeAddress,
		LeaderElection:                true,
		LeaderElectionID:              kube.LeaseName,
		LeaderElectionNamespace:       options.Install.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return fmt.Errorf("connect to the cluster, which needs the chart's CRDs: %w", err)
	}

	apis, err := discovery.NewDiscoveryClientForConfigAndClient(restConfig, mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("create discovery client: %w", err)
	}
	watcher := kube.NewWatcher(apis.RESTClient())
	// Ask before any reconciler runs, or a reconciler could take "not asked yet" for "no DRA".
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	openShift, err := kube.IsOpenShift(ctx, apis.RESTClient())
	if err != nil {
		return err
	}
	fleet := metrics.NewFleet(upgrade.States())
	evictions := &metrics.Evictions{}
	collectors := []prometheus.Collector{fleet, evictions}
	var webhooks *admission.Admission
	var workloads *preemption.Workloads
	if options.Admission != nil && !options.HandBack {
		admissionOptions := admission.Options{Namespace: options.Install.Namespace, Listener: options.Admission}
		webhooks, err = admission.Register(ctx, mgr, watcher, admissionOptions)
		if err != nil {
			return fmt.Errorf("set up admission: %w", err)
		}
		collectors = append(collectors, webhooks.Metrics)
		workloads = &preemption.Workloads{Cache: webhooks.Workloads, Synced: webhooks.DRASynced}
	}
	if !options.HandBack {
		preemptions, err := preemption.Register(mgr, workloads)
		if err != nil {
			return fmt.Errorf("set up preemption: %w", err)
		}
		collectors = append(collectors, preemptions, nodes.Metrics{Cache: mgr.GetClient(), Elected: mgr.Elected()})
	}
	if options.Metrics != nil {
		if err := metrics.Serve(mgr, options.Metrics, collectors...); err != nil {
			return err
		}
	}
	if err := errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return fmt.Errorf("set up probes: %w", err)
	}
	if options.HandBack {
		// The hand-back runs as the leader, so that the previous controller has stopped and cannot bring deleted
		// objects back.
		if err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			return takeover.HandBack(ctx, restConfig, options.Install.Namespace)
		})); err != nil {
			return fmt.Errorf("set up the hand-back: %w", err)
		}
		return mgr.Start(ctx)
	}
	vendorComponents := takeover.Components{Client: mgr.GetClient(), Namespace: options.Install.Namespace}
	vendorDrivers := takeover.Drivers{Client: mgr.GetClient(), Live: mgr.GetAPIReader()}
	if err := errors.Join(
		mgr.Add(watcher),
		policy.Register(mgr, watcher, options.Install, fleet, webhooks, vendorComponents),
		nodes.Register(mgr, watcher, options.Install.Namespace),
		restart.Register(mgr),
		eviction.Register(mgr, fleet, evictions),
		upgrade.Register(ctx, mgr, options.Install, vendorDrivers),
		driverpool.Register(ctx, mgr, fleet, driverpool.Options{
			Install: options.Install, Registries: options.Registries, OpenShift: openShift, Adopter: vendorDrivers,
		}),
	); err != nil {
		return fmt.Errorf("set up reconcilers: %w", err)
	}
	return mgr.Start(ctx)
}
