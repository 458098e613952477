// Package deviceplugin offers a node's NPUs as an extended resource, for clusters and pods that do
// not use DRA. It is a second adapter on the same inventory, ledger and groups.
package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/wake"
	"rbln-npu-operator/pkg/internal/npu"
)

// socketCheck is how soon a restarted kubelet is noticed. Polling works where inotify has run
// out, and after a reboot every moment without the plugin can fail a pod for good.
const socketCheck = 250 * time.Millisecond

// Config is what the plugin needs.
type Config struct {
	// SocketDir is the kubelet's directory for device plugins, at its host path.
	SocketDir string
	Kubelet   kubelet.PodResources
	// GenericName offers every product as rebellions.ai/npu, rather than each family under its own name.
	GenericName bool

	Pods     *kubelet.PodWatcher
	Preparer *prepare.Manager
	Tracer   trace.Tracer
	// Changed is called when Ready or Retired may have a new answer, and Started after a prepare.
	Changed, Started func()
	// Prepared is told of each prepare that the kubelet has asked for.
	Prepared func(took time.Duration, failed bool)
}

type phase int

const (
	off phase = iota
	serving
	// retiring registers each resource once more, with no devices and no options. The kubelet remembers
	// the last registration for five minutes, and would ask it to pre-start pods that come through DRA.
	retiring
)

// Plugin serves one socket for each resource name.
type Plugin struct {
	Config
	due     wake.Signal
	aliases *aliases

	// starting is held shared by each prepare, and starts counts them. A garbage collection unprepares only with
	// the lock, and only if no container has started since it asked the kubelet.
	starting sync.RWMutex
	starts   atomic.Uint64

	mu      sync.Mutex
	phase   phase
	stock   map[string][]npu.Device // by resource name
	listed  aliasTable              // the aliases that go with stock
	updated chan struct{}           // closed and replaced when stock changes
	unready error
	// answered has the IOMMU group in the last Allocate answer for each device.
	answered map[npu.Address]string
}

var errStarting = errors.New("the device plugin has not registered with the kubelet yet")

// New returns a plugin that offers nothing yet.
func New(config Config) *Plugin {
	p := &Plugin{
		Config: config, due: wake.New(), aliases: openAliases(config.Preparer.StateDir, config.Preparer.Records()),
		updated: make(chan struct{}), unready: errStarting, answered: map[npu.Address]string{},
	}
	p.aliases.table = p.recoverAliases(p.aliases.table)
	return p
}

// Publish sets the devices that the kubelet is told of. One with a Problem is unhealthy.
func (p *Plugin) Publish(devices []npu.Device) {
	stock := map[string][]npu.Device{}
	records, listed := p.Preparer.Records(), p.aliases.current()
	for _, device := range devices {
		name := cmp.Or(listed[listed.id(device.Address)].Resource, ResourceOf(device, p.GenericName))
		for _, record := range records {
			if !record.ExclusiveDevices().Has(device.Address) || heldAs(record, device.Address) == name {
				continue
			}
			// The kubelet would think it free under this name. Its holder still needs the name it asked by.
			device.Problem = "held by " + record.String()
			if former := heldAs(record, device.Address); former != "" {
				stock[former] = append(stock[former], device)
			}
		}
		stock[name] = append(stock[name], device)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enter(serving, stock, listed)
}

// Suspend closes the sockets until the next Offer, and leaves the resources to another plugin.
func (p *Plugin) Suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enter(off, nil, nil)
}

// heldAs returns the resource name by which a pod got one of the record's devices.
func heldAs(record ledger.Record, address npu.Address) string {
	for _, allocated := range record.Devices {
		if allocated.Address == address && record.FromDevicePlugin() {
			return allocated.Request
		}
	}
	return ""
}

// Retire ends the plugin on a node where no pod uses it any more, and reports whether that is done.
func (p *Plugin) Retire() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == serving {
		stock := map[string][]npu.Device{}
		for name := range p.stock {
			stock[name] = nil
		}
		p.enter(retiring, stock, nil)
	}
	return p.phase == off
}

func (p *Plugin) enter(next phase, stock map[string][]npu.Device, listed aliasTable) {
	if p.phase == next && reflect.DeepEqual(p.stock, stock) && maps.Equal(p.listed, listed) {
		return
	}
	if p.phase != next {
		p.unready = errStarting
	}
	p.phase, p.stock, p.listed = next, stock, listed
	close(p.updated)
	p.updated = make(chan struct{})
	p.due.Send()
}

// devices returns what is offered under a name, its aliases, and a channel that closes when that may have changed.
func (p *Plugin) devices(name string) ([]npu.Device, aliasTable, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stock[name], p.listed, p.updated
}

// Ready returns nil while the kubelet is watching every resource.
func (p *Plugin) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unready
}

// Run keeps a registered socket for each resource that is offered, until ctx ends.
func (p *Plugin) Run(ctx context.Context) {
	sockets := map[string]*socket{}
	for ctx.Err() == nil {
		var check <-chan time.Time // under DRA there is no socket to look for
		if busy := p.tend(ctx, sockets); busy {
			check = time.After(socketCheck)
		}
		select {
		case <-ctx.Done():
		case <-p.due:
		case <-check:
		}
	}
	for _, s := range sockets {
		s.stop()
	}
}

func (p *Plugin) tend(ctx context.Context, sockets map[string]*socket) (busy bool) {
	p.mu.Lock()
	current, stock := p.phase, p.stock
	p.mu.Unlock()
	for name, s := range sockets {
		if _, wanted := stock[name]; !wanted || s.retiring != (current == retiring) || s.lost() {
			s.stop()
			delete(sockets, name)
		}
	}
	var unready error
	for name := range stock {
		if sockets[name] == nil {
			s, err := p.listen(ctx, name, current == retiring)
			if err != nil {
				unready = err
				continue
			}
			sockets[name] = s
		}
		if !sockets[name].watched() {
			unready = errStarting
		}
	}

	p.mu.Lock()
	changed := false
	if p.phase == current {
		changed = (unready == nil) != (p.unready == nil) || unready != nil && unready.Error() != p.unready.Error()
		p.unready = unready
		if current == retiring && unready == nil {
			p.enter(off, nil, nil)
		}
	}
	p.mu.Unlock()
	if changed {
		p.Changed()
	}
	return current != off
}
