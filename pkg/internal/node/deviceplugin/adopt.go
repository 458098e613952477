package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/pods"
	"rbln-npu-operator/pkg/internal/npu"
)

// The kubelet knows a chip that the vendor's plugin gave out as rblnN. That stays the chip's ID, for
// later pods too: with two IDs at once, even for a moment, the kubelet could give it to two pods.
// Aliases end when the agent starts and the kubelet has none of them allocated.

const aliasFile = "aliases.json"

// allocation is an entry of the kubelet's checkpoint.
type allocation struct {
	PodUID                      types.UID
	ContainerName, ResourceName string
	DeviceIDs                   map[int64][]string // by NUMA node
}

func (a allocation) ids() []string { return slices.Concat(slices.Collect(maps.Values(a.DeviceIDs))...) }

// vendorAllocations returns the kubelet's allocations that have an ID in the vendor's style.
func (p *Plugin) vendorAllocations() ([]allocation, error) {
	checkpoint, err := p.readCheckpoint()
	return slices.DeleteFunc(checkpoint.PodDeviceEntries, func(a allocation) bool {
		return !IsResource(a.ResourceName) || !slices.ContainsFunc(a.ids(), npu.IsDriverName)
	}), err
}

// Resume takes up the last agent's aliases, and reports whether the kubelet has others that need adopting.
// Call it before Offer.
func (p *Plugin) Resume() (unknown bool) {
	file := filepath.Join(p.Custody.StateDir, aliasFile)
	allocations, err := p.vendorAllocations()
	if err == nil && len(allocations) == 0 {
		_ = os.Remove(file) // there seldom is one
		return false
	}
	var aliases map[string]npu.Address
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &aliases) == nil {
		p.aliases.Store(&aliases)
	}
	return slices.ContainsFunc(allocations, func(a allocation) bool {
		_, unknown := p.parseIDs(a.ids())
		return len(unknown) > 0
	})
}

// Alias returns the chip that the kubelet knows under one of the vendor's IDs.
func (p *Plugin) Alias(id string) (npu.Address, bool) {
	address, found := p.knownAliases()[id]
	return address, found
}

func (p *Plugin) knownAliases() map[string]npu.Address {
	if aliases := p.aliases.Load(); aliases != nil {
		return *aliases
	}
	return nil
}

func (p *Plugin) idOf(address npu.Address) string {
	for id, aliased := range p.knownAliases() {
		if aliased == address {
			return id
		}
	}
	return address.Name()
}

// Adopt takes over the containers that the vendor's plugin has started, and reports whether there are any.
// Call it before Offer.
func (p *Plugin) Adopt(ctx context.Context) (found bool, err error) {
	allocations, err := p.vendorAllocations()
	if err != nil || len(allocations) == 0 {
		return false, err
	}
	bound, err := p.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return false, err
	}
	snapshot := p.Custody.Inventory.Snapshot()
	var records []ledger.Record
	for _, pod := range slices.DeleteFunc(bound, pods.Finished) {
		// An init container's devices may have passed to the containers after it.
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			for _, a := range allocations {
				if a.PodUID != pod.UID || a.ContainerName != container.Name {
					continue
				}
				p.learn(a.ids(), snapshot.Devices)
				record, err := p.recordOf(a.ResourceName, a.ids())
				if err != nil { // one of its chips has gone; its group protects the others
					klog.FromContext(ctx).Error(err, "Cannot adopt a container", "pod", klog.KObj(pod))
					continue
				}
				if record.Namespace, record.Name = pod.Namespace, pod.Name; !record.Held().Overlaps(ledger.HeldBy(records)) {
					records = append(records, record)
				}
			}
		}
	}
	var errs []error
	for _, record := range records {
		errs = append(errs, p.Custody.Adopt(ctx, record))
	}
	// The aliases come last, since with them the next agent takes the adoption for complete.
	data, err := json.Marshal(p.knownAliases())
	if err = errors.Join(append(errs, err)...); err == nil {
		err = renameio.WriteFile(filepath.Join(p.Custody.StateDir, aliasFile), data, 0o644, renameio.WithTempDir(p.Custody.StateDir))
	}
	return len(records) > 0, err
}

// learn ties each new ID to the chip that has that name now.
func (p *Plugin) learn(ids []string, devices []npu.Device) {
	aliases := map[string]npu.Address{}
	maps.Copy(aliases, p.knownAliases())
	_, unknown := p.parseIDs(ids)
	for _, id := range unknown {
		if i := slices.IndexFunc(devices, func(d npu.Device) bool { return d.Name == id }); i >= 0 {
			aliases[id] = devices[i].Address
		}
	}
	p.aliases.Store(&aliases)
}

// stillFits refuses to restart an adopted container once the paths in the vendor's answer, which the
// kubelet replays, may lead to other chips or another group.
func (p *Plugin) stillFits(record ledger.Record) error {
	boot, err := p.Custody.Root.BootID()
	if err != nil {
		return err
	}
	for _, address := range record.Held() {
		device, _ := p.Custody.Inventory.Snapshot().Device(address)
		if id := p.idOf(address); boot != record.BootID || device.Name != id {
			return fmt.Errorf("the vendor's plugin gave this pod %s, which may be another chip since a reboot or rebind: recreate the pod", id)
		}
	}
	return nil
}
