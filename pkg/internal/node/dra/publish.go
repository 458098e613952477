package dra

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/npu"
)

const (
	// restoreDelay is how long a deleted slice stays away. Every start of the kubelet deletes it, and
	// the library's default would leave the node without NPUs for 30 seconds.
	restoreDelay    = 200 * time.Millisecond
	firstReadBack   = 25 * time.Millisecond
	slowestReadBack = 5 * time.Second
)

var errUnpublished = errors.New("the node's ResourceSlice has not been read back from the API server yet")

// offer is what the API server should show.
type offer struct {
	devices []npu.Device
	// node owns the slice. It changes when the Node is deleted and registers again.
	node types.UID
	// withdrawn means no slice at all. An offer with no devices means an empty slice.
	withdrawn bool
}

// Publish sets the devices of the slice, in order. Until it or Withdraw is called, an earlier agent's
// slice stands.
func (p *Plugin) Publish(devices []npu.Device, node types.UID) {
	p.want(&offer{devices: devices, node: node})
}

// Withdraw removes the slice. Claims that are already allocated are still served.
func (p *Plugin) Withdraw() { p.want(&offer{withdrawn: true}) }

func (p *Plugin) want(o *offer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !reflect.DeepEqual(p.offer, o) {
		if p.offer != nil && p.offer.withdrawn {
			p.unpublished = errUnpublished
		}
		p.offer, p.withdrawn = o, false
		p.republish.Send()
	}
}

// forgetOffer is for a plugin that stops, since another plugin may publish the slice before this one runs again.
func (p *Plugin) forgetOffer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.offer, p.withdrawn, p.unpublished = nil, false, errUnpublished
}

// Withdrawn reports whether the API server has been seen without the slice since Withdraw.
func (p *Plugin) Withdrawn() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.withdrawn
}

// publisher is the state of one run of publish.
type publisher struct {
	*Plugin
	controller *resourceslice.Controller
	owner      types.UID
	// taints says whether the cluster keeps device taints. It is nil until the cluster has been asked.
	taints  atomic.Pointer[bool]
	refusal atomic.Pointer[error]
}

// publish hands each offer to the slice controller and reads until the API server shows it.
func (p *Plugin) publish(ctx context.Context) error {
	pub := &publisher{Plugin: p}
	defer func() { pub.controller.Stop() }()
	var pending <-chan time.Time
	// outdated says that the slice controller has not been given the present offer.
	delay, outdated := firstReadBack, true
	for {
		p.mu.Lock()
		o := p.offer
		p.mu.Unlock()
		var err error
		switch {
		case o == nil:
		case outdated:
			err = pub.update(ctx, o)
			outdated, pending = err != nil, time.After(delay)
		default:
			err = pub.readBack(ctx, o)
			if err != nil {
				pending = time.After(delay)
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		// A slice that is merely on its way is no reason to call the node unready.
		if err != nil && delay >= time.Second {
			p.set(&p.unpublished, err)
		}
		delay = min(2*delay, slowestReadBack)
		select {
		case <-ctx.Done():
			return nil
		case <-p.republish:
			delay, outdated = firstReadBack, true
		case <-pending:
		}
	}
}

func (pub *publisher) update(ctx context.Context, o *offer) error {
	if pub.taints.Load() == nil {
		kept, err := pub.keepsTaints(ctx)
		if err != nil {
			return fmt.Errorf("try a ResourceSlice on the API server: %w", err)
		}
		pub.taints.Store(&kept)
	}
	pub.mu.Lock()
	pub.usesTaints = *pub.taints.Load()
	pub.mu.Unlock()
	pub.refusal.Store(nil)
	resources := &resourceslice.DriverResources{}
	if !o.withdrawn {
		resources.Pools = map[string]resourceslice.Pool{
			pub.NodeName: {Slices: []resourceslice.Slice{{Devices: sliceDevices(o.devices, *pub.taints.Load())}}},
		}
	}
	if pub.controller != nil && (o.withdrawn || o.node == pub.owner) {
		pub.controller.Update(resources)
		return nil
	}
	pub.controller.Stop()
	pub.owner = o.node
	var err error
	pub.controller, err = resourceslice.StartController(ctx, resourceslice.Options{
		DriverName: pub.DriverName, KubeClient: pub.Client, Resources: resources,
		Owner:     &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: pub.NodeName, UID: o.node},
		SyncDelay: ptr.To(restoreDelay), ErrorHandler: pub.noteRefusal,
	})
	return err
}

func (pub *publisher) noteRefusal(ctx context.Context, err error, _ string) {
	klog.FromContext(ctx).Error(err, "Cannot publish the ResourceSlice")
	pub.refusal.Store(&err)
	if _, dropped := errors.AsType[*resourceslice.DroppedFieldsError](err); dropped {
		pub.taints.Store(ptr.To(false)) // The feature gate has been switched off since we asked.
		pub.republish.Send()
	}
}

// keepsTaints asks by a dry run: with the gate off, the API server drops a taint without a word.
func (pub *publisher) keepsTaints(ctx context.Context) (bool, error) {
	slice, err := pub.Client.ResourceV1().ResourceSlices().Create(ctx, &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "taint-check-"},
		Spec: resourceapi.ResourceSliceSpec{
			Driver: pub.DriverName, NodeName: &pub.NodeName,
			Pool:    resourceapi.ResourcePool{Name: pub.NodeName, ResourceSliceCount: 1},
			Devices: []resourceapi.Device{{Name: "npu", Taints: []resourceapi.DeviceTaint{unhealthyTaint}}},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err == nil && len(slice.Spec.Devices) == 1 && len(slice.Spec.Devices[0].Taints) > 0, err
}

func (pub *publisher) readBack(ctx context.Context, o *offer) error {
	list, err := pub.Client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: fields.Set{
		resourceapi.ResourceSliceSelectorDriver: pub.DriverName, resourceapi.ResourceSliceSelectorNodeName: pub.NodeName,
	}.String()})
	if err != nil {
		return fmt.Errorf("read the ResourceSlice back: %w", err)
	}
	shown := len(list.Items) == 0
	if !o.withdrawn {
		wanted := sliceDevices(o.devices, *pub.taints.Load())
		shown = len(list.Items) == 1 && resourceslice.DevicesDeepEqual(list.Items[0].Spec.Devices, wanted)
	}
	if !shown {
		if refusal := pub.refusal.Load(); refusal != nil {
			return *refusal
		}
		return errUnpublished
	}
	pub.mu.Lock()
	pub.withdrawn = o.withdrawn && pub.offer == o
	pub.mu.Unlock()
	pub.set(&pub.unpublished, nil)
	return nil
}

// Summary says how the devices are offered, once Ready is nil.
func (p *Plugin) Summary() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.usesTaints {
		return "NPUs are offered through DRA; an unhealthy one is tainted"
	}
	return "NPUs are offered through DRA; an unhealthy one leaves the slice, since this cluster does not keep device taints"
}
