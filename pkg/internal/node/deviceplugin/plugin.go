// Package deviceplugin offers a node's NPUs as an extended resource, for clusters and pods that do
// not use DRA. It is a second adapter on the same inventory, ledger and groups.
package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	Adopter  Adopter
	Tracer   trace.Tracer
	// RuntimeVersion returns the Node's containerRuntimeVersion, or nothing if that cannot be read.
	RuntimeVersion func(context.Context) string
	// Changed is called when Ready or Retire may have a new answer, and Started after a prepare.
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
	due wake.Signal

	// starting is held shared by each prepare, and starts counts them. A garbage collection unprepares only with
	// the lock, and only if no container has started since it asked the kubelet.
	starting sync.RWMutex
	starts   atomic.Uint64

	mu    sync.Mutex
	phase phase
	// devicesByResource is what the kubelet is told of, and aliases has the IDs that go with it.
	devicesByResource map[string][]npu.Device
	aliases           Aliases
	// updated is closed and replaced when those two change.
	updated chan struct{}
	unready error
	// answered has the IOMMU group in the last Allocate answer for each device.
	answered map[npu.Address]string
}

var errStarting = errors.New("the device plugin has not registered with the kubelet yet")

// New returns a plugin that offers nothing yet.
func New(config Config) *Plugin {
	return &Plugin{
		Config: config, due: wake.New(), updated: make(chan struct{}), unready: errStarting, answered: map[npu.Address]string{},
	}
}

// Publish sets the devices that the kubelet is told of. One with a Problem is unhealthy.
func (p *Plugin) Publish(devices []npu.Device) {
	devicesByResource := map[string][]npu.Device{}
	records, aliases := p.Preparer.Records(), p.Adopter.Aliases()
	for _, device := range devices {
		name := cmp.Or(aliases[aliases.ID(device.Address)].Resource, ResourceOf(device, p.GenericName))
		for _, record := range records {
			if !record.ExclusiveDevices().Has(device.Address) || heldAs(record, device.Address) == name {
				continue
			}
			// The kubelet would think the device free under this resource name. The holder still needs the name that it asked by.
			device.Problem = "held by " + record.String()
			if former := heldAs(record, device.Address); former != "" {
				devicesByResource[former] = append(devicesByResource[former], device)
			}
		}
		devicesByResource[name] = append(devicesByResource[name], device)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setPhase(serving, devicesByResource, aliases)
}

// Suspend closes the sockets until the next Publish, and leaves the resources to another plugin.
func (p *Plugin) Suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setPhase(off, nil, nil)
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
		devicesByResource := map[string][]npu.Device{}
		for name := range p.devicesByResource {
			devicesByResource[name] = nil
		}
		p.setPhase(retiring, devicesByResource, nil)
	}
	return p.phase == off
}

// setPhase changes what is offered, and wakes the sockets. The caller holds p.mu.
func (p *Plugin) setPhase(next phase, devicesByResource map[string][]npu.Device, aliases Aliases) {
	if p.phase == next && reflect.DeepEqual(p.devicesByResource, devicesByResource) && maps.Equal(p.aliases, aliases) {
		return
	}
	if p.phase != next {
		p.unready = errStarting
	}
	p.phase, p.devicesByResource, p.aliases = next, devicesByResource, aliases
	close(p.updated)
	p.updated = make(chan struct{})
	p.due.Send()
}

// devices returns what is offered under a name, its aliases, and a channel that closes when that may have changed.
func (p *Plugin) devices(name string) ([]npu.Device, Aliases, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.devicesByResource[name], p.aliases, p.updated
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
		var check <-chan time.Time // Under DRA there is no socket to look for.
		if isOn := p.syncSockets(ctx, sockets); isOn {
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

// syncSockets opens and closes sockets until each offered resource has a registered one. It reports whether the plugin is on.
func (p *Plugin) syncSockets(ctx context.Context, sockets map[string]*socket) (isOn bool) {
	p.mu.Lock()
	current, devicesByResource := p.phase, p.devicesByResource
	p.mu.Unlock()
	for name, s := range sockets {
		_, wanted := devicesByResource[name]
		isOfOtherPhase := s.retiring != (current == retiring)
		if !wanted || isOfOtherPhase || s.lost() {
			s.stop()
			delete(sockets, name)
		}
	}
	var unready error
	for name := range devicesByResource {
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
		changed = fmt.Sprint(unready) != fmt.Sprint(p.unready)
		p.unready = unready
		if current == retiring && unready == nil {
			p.setPhase(off, nil, nil)
		}
	}
	p.mu.Unlock()
	if changed {
		p.Changed()
	}
	return current != off
}
