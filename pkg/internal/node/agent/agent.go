// Package agent joins the parts of the node agent: it keeps the inventory fresh, offers the devices
// through the API that the controller asks for, repairs, and reports in the node's RBLNNode.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/dra"
	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/idle"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/metrics"
	"rbln-npu-operator/pkg/internal/node/module"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/takeover"
	"rbln-npu-operator/pkg/internal/node/tracing"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/node/wake"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// apiTimeout ends a garbage collection that an unreachable API server has left hanging.
const apiTimeout = time.Minute

// agent has one loop that decides, sync, and several workers. Each worker has a goroutine of its own, so that a hung
// device or an absent API server stops only that worker. A worker stores its result and wakes sync.
type agent struct {
	Config
	bootID       string
	os           v1alpha1.NodeOS
	module       module.Module
	inventory    *inventory.Inventory
	preparer     *prepare.Manager
	pods         *kubelet.PodWatcher
	node         *nodeObject
	client       kubernetes.Interface
	dra          *dra.Plugin
	devicePlugin *deviceplugin.Plugin
	takeover     *takeover.Takeover
	exporter     *metrics.Exporter
	events       record.EventRecorder
	tasks        *errgroup.Group
	binding      binding
	blockers     blockers
	stateDir     stateDirWatch
	vfParents    vfParents

	syncDue, repairDue, collectDue, validateDue, reportDue, bindDue, takeoverDue, regroupDue wake.Signal

	watchPods sync.Once
	// servesDRA is set from before the DRA plugin has its sockets until they have gone.
	servesDRA atomic.Bool
	// state is the result of the last sync. runtimeCheck and drainChecks are results of workers.
	state        atomic.Pointer[nodestate.State]
	runtimeCheck atomic.Pointer[runtimeCheck]
	drainChecks  atomic.Pointer[[]nodestate.DrainCheck]
	// bookings is the result of readBookings.
	bookings atomic.Pointer[map[npu.Address]types.NamespacedName]
	// idleness is the result of watchIdleness.
	idleness atomic.Pointer[idle.History]
	// stopping is set once the agent has been told to stop.
	stopping atomic.Bool

	// These belong to the sync loop. activeAPI is the API whose holders the node may have.
	activeAPI v1alpha1.API
	health    *health.Tracker
	stopDRA   context.CancelFunc
	// lastOffer is what lastOfferFile lists.
	lastOffer npu.Set
	// These belong to the garbage collection.
	collectError string
	warned       map[warning]bool
	// This belongs to the regroup loop.
	regroupError string
}

// Run is the node agent. It returns at most ShutdownTimeout after ctx ends, or with an error that it cannot get past.
func Run(ctx context.Context, config Config, cluster *rest.Config) error {
	a := &agent{
		Config: config, syncDue: wake.New(), repairDue: wake.New(), collectDue: wake.New(), validateDue: wake.New(),
		reportDue: wake.New(), bindDue: wake.New(), takeoverDue: wake.New(), regroupDue: wake.New(),
	}
	ctx, stop := a.delayShutdown(ctx)
	defer stop()
	root := host.Root(config.HostRoot)
	var err error
	a.bootID, err = root.BootID()
	if err != nil {
		return fmt.Errorf("HOST_ROOT (--host-root) is %s, which is not the host's root with its /proc: %w", root, err)
	}
	for _, dir := range []string{config.StateDir, config.RunDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}

	cluster = rest.CopyConfig(cluster)
	// Each prepare reads its claim, and the default of 5 requests a second would hold the last of 32 for 4 s.
	cluster.QPS, cluster.Burst = 100, 300
	a.node, err = newNodeObject(cluster, config.NodeName, func() { a.syncDue.Send(); a.reportDue.Send() })
	if err != nil {
		return err
	}
	cluster.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return err
	}

	a.module = module.Module{Root: root, RunDir: config.RunDir}
	vendorSpecs := takeover.NewSpecs(config.CDIDir, !config.ContainerToolkit)
	if err := a.openPreparer(root, vendorSpecs); err != nil {
		return err
	}
	defer a.preparer.Close()
	a.binding.binder = vfio.Binder{Root: root, Timeout: config.Timeouts.DriverChange, CheckNotInUse: usage.CheckUnbind}
	if err := a.resumeWorkload(); err != nil {
		return err
	}
	a.os.ID, a.os.VersionID = root.OS()
	if a.module.Permitted() != "" {
		a.preparer.Gate.Pause() // An unload may be under way.
	}

	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	a.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: rbln.Agent, Host: config.NodeName})

	tracer, flush, err := tracing.New(ctx, config.OTLPEndpoint, config.NodeName)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Running without traces")
	}
	defer flush()

	a.client, a.activeAPI = client, readActiveAPI(config.StateDir)
	a.lastOffer = readLastOffer(config.RunDir)
	a.health = health.NewTracker(config.RunDir, config.HoldDown)
	a.pods = kubelet.NewPodWatcher(client, config.NodeName, func() { a.collectDue.Send(); a.takeoverDue.Send(); a.regroupDue.Send() })
	a.exporter = a.newExporter()
	defer a.exporter.Wait()
	a.newPlugins(tracer, vendorSpecs)
	return a.run(ctx)
}

func (a *agent) run(ctx context.Context) error {
	a.tasks, ctx = errgroup.WithContext(ctx)
	// Free chips wait for the spec, so it is fetched while the first scan runs rbln-smi.
	a.spawn(func() { a.node.run(ctx) })
	a.readKnownDevices()
	if err := a.inventory.Scan(ctx); err != nil {
		return err
	}
	a.takeover.Start(ctx, a.activeAPI)
	snapshot := a.inventory.Snapshot()
	klog.FromContext(withLogger(ctx, a.Loggers.Discovery)).Info("Scanned the node",
		"npus", len(snapshot.Devices), "driverVersion", snapshot.DriverVersion, "holders", len(a.preparer.Records()))

	a.tasks.Go(func() error { return a.serveProbes(ctx) })
	a.watchStateDir(ctx)
	a.spawn(func() { a.serveMetrics(withLogger(ctx, a.Loggers.Metrics)) })
	a.spawn(func() { a.watchIdleness(withLogger(ctx, a.Loggers.Metrics)) })
	a.spawn(func() { a.devicePlugin.Run(withLogger(ctx, a.Loggers.DevicePlugin)) })
	a.spawn(func() { a.inventory.Run(withLogger(ctx, a.Loggers.Discovery), a.ScanInterval) })
	a.spawn(func() { a.listenToHook(ctx) })
	// The names are the values of a metric's label.
	loop := func(name string, due wake.Signal, interval time.Duration, step func(context.Context)) {
		step = a.exporter.TimePasses(name, step)
		a.spawn(func() { due.Loop(ctx, interval, step) })
	}
	repairInterval := min(a.RepairInterval, cmp.Or(a.RefreshInterval, a.RepairInterval))
	loop("repair", a.repairDue, repairInterval, a.unlessOutdated(a.preparer.Repair))
	loop("offer", a.syncDue, a.RepairInterval, a.sync)
	loop("bind", a.bindDue, a.RepairInterval, a.bind)
	loop("audit", a.collectDue, a.RepairInterval, a.unlessOutdated(a.garbageCollect))
	loop("regroup", a.regroupDue, a.RepairInterval, a.unlessOutdated(a.regroup))
	loop("takeover", a.takeoverDue, a.RepairInterval, a.takeover.Step)
	loop("validate", a.validateDue, a.RepairInterval, a.validate)
	loop("report", a.reportDue, stalled, a.report) // Each sync wakes it.
	return errors.Join(a.tasks.Wait(), a.removeReadyFiles())
}

func (a *agent) spawn(loop func()) {
	a.tasks.Go(func() error {
		loop()
		return nil
	})
}

// garbageCollect unprepares the holders that have gone, and does all else that needs the API server or the kubelet's lists.
func (a *agent) garbageCollect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	a.warnHolders()
	a.readBookings()
	err := errors.Join(
		a.dra.GarbageCollect(withLogger(ctx, a.Loggers.DRA)),
		a.takeover.GarbageCollect(ctx),
		a.devicePlugin.GarbageCollect(withLogger(ctx, a.Loggers.DevicePlugin)),
		a.stopOrphans(ctx),
	)
	if err != nil && !errors.Is(err, context.Canceled) && err.Error() != a.collectError {
		klog.FromContext(ctx).Error(err, "Cannot check the ledger against the cluster")
	}
	a.collectError = fmt.Sprint(err)
	a.checkDrains(ctx)
}

// unlessOutdated skips a loop's step that would act on the ledger, from when a plugin of the vendor's
// runs until a pass has looked at what it did.
func (a *agent) unlessOutdated(step func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if !a.takeover.Status().LedgerOutdated {
			step(ctx)
		}
	}
}
