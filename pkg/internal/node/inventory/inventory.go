// Package inventory keeps the one list of a node's NPUs, read from sysfs. Slices, status and
// every hand-over of a device are views of it. It holds no device or driver file open.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// fullScanInterval bounds the age of the attributes that the quick check does not read.
const fullScanInterval = time.Minute

// Snapshot is the node's hardware at one moment. It is shared: do not change it.
type Snapshot struct {
	// Devices are in topology order, and include those that cannot be used.
	Devices []npu.Device
	// EmptySlots are the chips of the cards that went while the node was off. They only keep their positions.
	EmptySlots []npu.Device
	// Passthrough says that the devices are described for virtual machines. Nothing is then said of
	// the rebellions driver, and Control is the node that goes with every IOMMU group's.
	Passthrough bool
	Control     npu.Node
	// DriverVersion is empty while no driver is loaded.
	DriverVersion string
	// Driver says where the driver's files are, unless DriverError says that there are none.
	Driver      host.Driver
	DriverError error
	// SMIError is why rbln-smi last failed to list the devices.
	SMIError error
	// SMIBroken says that it has kept failing, so no group can be made.
	SMIBroken bool
	// SMIPaused says that rbln-smi has not been tried: see [Inventory.PauseSMI].
	SMIPaused bool
	// Incomplete says that some PCI function did not answer, so there may be more devices.
	Incomplete bool
	// Bindings has an entry for each device that the driver describes in sysfs.
	Bindings map[npu.Address]Binding
}

// Binding identifies one binding of a device to the driver. It changes when the device is bound anew,
// which takes it out of its group, even if it comes back under the same name before a scan has missed it.
type Binding struct {
	// Entry is the host path of the device's class directory, and Inode is that directory's.
	Entry string
	Inode uint64
	// HasStatus is false for a driver that does not show the device's health there.
	HasStatus bool
}

// Device finds a device by its address.
func (s Snapshot) Device(address npu.Address) (npu.Device, bool) {
	for _, device := range s.Devices {
		if device.Address == address {
			return device, true
		}
	}
	return npu.Device{}, false
}

// Inventory follows the node's hardware. It is safe for concurrent use.
type Inventory struct {
	root       host.Root
	changed    func()
	guard      guard
	supplement supplement
	// memoryGuard is apart from guard, so that a reading that hangs does not make its device count as hung.
	memoryGuard guard

	paused, passthrough atomic.Bool

	scanning sync.Mutex
	last     atomic.Pointer[scanned]
}

// New returns an empty inventory that calls changed whenever a scan finds a difference.
func New(root host.Root, client smi.Client, changed func()) *Inventory {
	inv := &Inventory{root: root, changed: changed, supplement: supplement{client: client}}
	inv.last.Store(&scanned{})
	return inv
}

// Expect names, before the first scan, devices that were there before. One that the scan does not
// find counts as having left the bus.
func (inv *Inventory) Expect(devices []npu.Device) {
	inv.last.Store(&scanned{Snapshot: Snapshot{Devices: devices}})
}

// Snapshot returns the result of the last scan.
func (inv *Inventory) Snapshot() Snapshot { return inv.last.Load().Snapshot }

// PauseSMI stops or resumes the inventory's use of rbln-smi, which would keep the module busy.
func (inv *Inventory) PauseSMI(paused bool) { inv.paused.Store(paused) }

// SetPassthrough has the scans to come describe the devices for virtual machines, or for containers.
func (inv *Inventory) SetPassthrough(on bool) { inv.passthrough.Store(on) }

// SuspectSMI has the next check run rbln-smi, which is otherwise left alone on a quiet node.
func (inv *Inventory) SuspectSMI() {
	inv.supplement.mu.Lock()
	defer inv.supplement.mu.Unlock()
	inv.supplement.suspect = inv.supplement.err == nil
}

// Scan reads everything anew. After an error the last snapshot stands.
func (inv *Inventory) Scan(ctx context.Context) error { return inv.rescan(ctx, nil) }

// rescan scans unless another caller has already replaced the outdated result.
func (inv *Inventory) rescan(ctx context.Context, outdated *scanned) error {
	inv.scanning.Lock()
	defer inv.scanning.Unlock()
	last := inv.last.Load()
	if outdated != nil && outdated != last {
		return nil
	}
	next, err := inv.scan(ctx, last)
	if err != nil {
		return err
	}
	inv.last.Store(next)
	if !reflect.DeepEqual(last.Snapshot, next.Snapshot) {
		inv.changed()
	}
	return nil
}

// Current returns a snapshot in which the given devices are as they are right now.
func (inv *Inventory) Current(ctx context.Context, addresses npu.Set) (Snapshot, error) {
	last := inv.last.Load()
	driver, _ := inv.root.Driver()
	undescribed := func(address npu.Address) bool { return last.entries[address].name == "" }
	described := driver == last.Driver && !slices.ContainsFunc(addresses, undescribed)
	if last.Passthrough {
		described = len(last.hung) == 0
	}
	if described && last.Passthrough == inv.passthrough.Load() && inv.steady(last, addresses, false) {
		return last.Snapshot, nil
	}
	// A scan that is under way may have read these devices too early, so wait for one of our own.
	err := inv.Scan(ctx)
	return inv.Snapshot(), err
}

// Run checks for changes at each interval until ctx ends.
func (inv *Inventory) Run(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	scannedAt := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		last := inv.last.Load()
		if time.Since(scannedAt) < fullScanInterval && inv.unchanged(last) {
			continue
		}
		scannedAt = time.Now()
		if err := inv.rescan(ctx, last); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot scan for NPUs; keeping the last inventory")
		}
	}
}

func (inv *Inventory) unchanged(last *scanned) bool {
	outline, err := inv.readOutline()
	if err != nil || !reflect.DeepEqual(outline, last.outline) || len(last.hung) > 0 || last.torn || inv.supplement.stale(last.poll) {
		return false
	}
	return inv.steady(last, last.addresses(), true)
}

func (s *scanned) addresses() []npu.Address {
	addresses := make([]npu.Address, len(s.Devices))
	for i, device := range s.Devices {
		addresses[i] = device.Address
	}
	return addresses
}

// steady reports whether the devices are bound, named and healthy as they were at the last scan.
// A glance serves the poll, but not a hand-over.
func (inv *Inventory) steady(last *scanned, addresses npu.Set, glance bool) bool {
	if last.Passthrough && !inv.linksSteady(last, addresses) {
		return false
	}
	keys, owners := make([]string, 0, len(addresses)), make(map[string]npu.Address, len(addresses))
	for _, address := range addresses {
		key := last.entries[address].path
		if key == "" {
			key = string(address)
		}
		keys, owners[key] = append(keys, key), address
	}
	same := readAll(&inv.guard, keys, func(key string) bool {
		f, e := last.functions[owners[key]], last.entries[owners[key]]
		if last.Passthrough {
			return f.dir == "" || host.LinkName(f.dir, "driver") == f.driver && readVFIO(inv.root, f) == f.vfio
		}
		if glance && e.stillHealthy() {
			return true
		}
		return (f.dir == "" || host.LinkName(f.dir, "driver") == f.driver) && (e.name == "" || e.readPulse(inv.root) == e.pulse)
	})
	for _, key := range keys {
		if _, answered := same[key]; !answered {
			inv.guard.assumeHung(string(owners[key])) // or the scan waits as long again for its PCI directory
		}
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return !same[key] })
}

// outline is what exists on the host, without the details of any device.
type outline struct {
	addresses, entries []string
	paused             bool
	passthrough        bool
	moduleVersion      string
	driver             host.Driver
	driverError        error
}

func (inv *Inventory) readOutline() (outline, error) {
	addresses, err := inv.root.List(host.PCIDevices)
	// A machine may have no PCI bus, but one with no /sys at all is a wrong mount, not an empty node.
	if err != nil && (inv.root.Exists(host.PCIDevices) || !inv.root.Exists("/sys/bus")) {
		return outline{}, errors.Join(fmt.Errorf("no sysfs below %s: HOST_ROOT (--host-root) must be where the host's / is mounted", inv.root), err)
	}
	if inv.passthrough.Load() {
		return outline{passthrough: true, addresses: addresses}, nil
	}
	o := outline{paused: inv.paused.Load(), addresses: addresses, entries: inv.root.ClassEntries()}
	o.moduleVersion, _ = inv.root.Text(host.ModuleDir + "/version")
	o.driver, o.driverError = inv.root.Driver()
	return o, nil
}
