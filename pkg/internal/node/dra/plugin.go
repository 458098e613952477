// Package dra offers a node's NPUs through Dynamic Resource Allocation: it publishes the node's
// ResourceSlice and turns the kubelet's calls into prepares.
package dra

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"rbln-npu-operator/pkg/internal/node/keyedlock"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/wake"
	"rbln-npu-operator/pkg/internal/npu"
)

// socketCheck is how often the sockets are looked for. Polling works where inotify has run out.
const socketCheck = time.Second

// drainTimeout is well inside the pod's 30 seconds of grace.
const drainTimeout = 15 * time.Second

// Config is what the plugin needs.
type Config struct {
	DriverName, NodeName, BootID string
	// RegistrarDir and PluginsDir are the kubelet's directories, at their host paths.
	RegistrarDir, PluginsDir string

	Client   kubernetes.Interface
	Pods     *kubelet.PodWatcher
	Preparer *prepare.Manager
	Adopter  Adopter
	Tracer   trace.Tracer
	// Admit says why the node cannot take a claim that holds devices. recorded says that the ledger has it.
	Admit func(ctx context.Context, recorded bool) error
	// Changed is called when Ready may have a new answer.
	Changed func()
	// RequestRegroup is called when Regroup may have work, because a claim has left a group that it shared.
	RequestRegroup func()
	// Prepared is told of each prepare that the kubelet has asked for.
	Prepared func(took time.Duration, failed bool)
}

// Adopter serves the claims that were allocated from an earlier driver of the same name, which had other names for the devices.
type Adopter interface {
	// FindDevice returns the device that a claim has under a name that is not ours.
	FindDevice(claimUID, name string) (npu.Address, error)
	// AdoptClaim records such a claim with the groups that it has, unless it is recorded.
	AdoptClaim(ctx context.Context, record ledger.Record) error
	UnprepareAdoptedClaim(ctx context.Context, claimUID string) error
}

// Plugin is the DRA driver of one node.
type Plugin struct {
	Config
	republish wake.Signal
	failed    chan error
	calls     atomic.Int32
	states    *podStates
	// namespaces has a lock for each namespace, which is held to plan and change its groups.
	// It is taken before the preparer's locks.
	namespaces keyedlock.Locks

	mu            sync.Mutex
	offer         *offer
	unregistered  error
	unpublished   error
	withdrawn     bool
	health        []kubeletplugin.DeviceHealth
	healthChanged chan struct{}
	usesTaints    bool
}

// New returns a plugin that offers nothing yet.
func New(config Config) *Plugin {
	p := &Plugin{
		Config: config, states: newPodStates(), republish: wake.New(),
		failed: make(chan error, 1), healthChanged: make(chan struct{}),
	}
	p.unregistered, p.unpublished = p.errUnregistered(), errUnpublished
	return p
}

func (p *Plugin) errUnregistered() error {
	return fmt.Errorf("the kubelet has not registered the DRA plugin; if this lasts, check that "+
		"draKubeletPlugin.kubeletRegistrarDirectoryPath (%s) is the plugins_registry below the kubelet's --root-dir", p.RegistrarDir)
}

// Ready returns nil once the kubelet has registered the plugin and the API server has shown the
// slice as it was last offered.
func (p *Plugin) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unregistered != nil {
		return p.unregistered
	}
	return p.unpublished
}

func (p *Plugin) set(field *error, err error) {
	p.mu.Lock()
	*field = err
	p.mu.Unlock()
	p.Changed()
}

// Dir is the directory that the kubelet has for the driver.
func (p *Plugin) Dir() string { return filepath.Join(p.PluginsDir, p.DriverName) }

// Sockets returns the paths of the plugin's socket and its registration's. The vendor's driver has the same.
func (p *Plugin) Sockets() []string {
	return []string{filepath.Join(p.Dir(), socket), filepath.Join(p.RegistrarDir, p.registrarSocket())}
}

const socket = "dra.sock"

func (p *Plugin) registrarSocket() string { return p.DriverName + "-reg.sock" }

// HasServed reports whether a plugin of this name has ever run on the node.
func (p *Plugin) HasServed() bool {
	_, err := os.Stat(p.Dir())
	return err == nil
}

// Run serves the kubelet and keeps the slice published until ctx ends. Serving does not wait for
// the API server, so that pods can terminate without it.
func (p *Plugin) Run(ctx context.Context) error {
	defer p.forgetOffer()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.publish(ctx) })
	group.Go(func() error {
		for ctx.Err() == nil {
			if err := p.serve(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// serve returns nil when a socket has been deleted, so that it can be made again.
func (p *Plugin) serve(ctx context.Context) error {
	defer p.set(&p.unregistered, p.errUnregistered())
	dir := p.Dir()
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return fmt.Errorf("draKubeletPlugin.kubeletPluginsDirectoryPath: %w", err)
	}
	helper, err := kubeletplugin.Start(context.WithoutCancel(ctx), p,
		kubeletplugin.DriverName(p.DriverName), kubeletplugin.KubeClient(prefetchedClient{p.Client}),
		kubeletplugin.RegistrarDirectoryPath(p.RegistrarDir), kubeletplugin.RegistrarSocketFilename(p.registrarSocket()),
		kubeletplugin.PluginDataDirectoryPath(dir), kubeletplugin.PluginSocket(socket),
		kubeletplugin.Serialize(false), // The preparer has finer locks, which honour a caller's deadline.
		kubeletplugin.GRPCInterceptor(p.intercept),
	)
	if err != nil {
		return fmt.Errorf("start the DRA plugin; check "+
			"draKubeletPlugin.kubeletRegistrarDirectoryPath and .kubeletPluginsDirectoryPath: %w", err)
	}
	defer helper.Stop()
	ticker := time.NewTicker(socketCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			p.drain()
			return nil
		case err := <-p.failed:
			return err
		case <-ticker.C:
		}
		for _, path := range p.Sockets() {
			if _, err := os.Lstat(path); err != nil {
				klog.FromContext(ctx).Info("A socket has gone; registering again", "socket", path)
				return nil
			}
		}
	}
}

// drain lets the calls under way finish, since a call that is cut off costs its pod a minute.
func (p *Plugin) drain() {
	isIdle := func(context.Context) (bool, error) { return p.calls.Load() == 0, nil }
	_ = wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, drainTimeout, false, isIdle)
}

// intercept counts the calls under way, times prepares and reads their claims ahead. It also stands in for
// Helper.RegistrationStatus, which is not safe to call from another goroutine.
func (p *Plugin) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	p.calls.Add(1)
	defer p.calls.Add(-1)
	if status, ok := request.(*registration.RegistrationStatus); ok {
		var err error
		if !status.PluginRegistered {
			err = fmt.Errorf("the kubelet refused the DRA plugin: %s", status.Error)
		}
		p.set(&p.unregistered, err)
	}
	prepare, ok := request.(*drapb.NodePrepareResourcesRequest)
	if !ok {
		return handler(ctx, request)
	}
	began := time.Now()
	if len(prepare.Claims) > 1 {
		ctx = p.prefetch(ctx, prepare.Claims)
	}
	response, err := handler(ctx, request)
	failed := err != nil
	answer, _ := response.(*drapb.NodePrepareResourcesResponse)
	for _, claim := range answer.GetClaims() {
		failed = failed || claim.GetError() != ""
	}
	p.Prepared(time.Since(began), failed)
	return response, err
}

// HandleError implements [kubeletplugin.DRAPlugin]. Slices are published apart from the helper, so
// an error here means that a gRPC server has died.
func (p *Plugin) HandleError(_ context.Context, err error, message string) {
	select {
	case p.failed <- fmt.Errorf("%s: %w", message, err):
	default:
	}
}
