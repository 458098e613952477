// Package inventory owns the list of a node's NPUs, which it reads from sysfs and hands out as an immutable
// [Snapshot]. ResourceSlices, the node's status and every prepare are derived from that snapshot. The package keeps
// no device or driver file open, so it never stops the kernel module from unloading.
//
// Changes are found in two steps. A cheap periodic check (changes.go) compares the bus listing and each device's
// health with the last scan. A full scan (scan.go) runs when they differ, and at least once a minute.
package inventory

import (
	"context"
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

// fullScanInterval bounds the age of the attributes that the periodic check does not read.
const fullScanInterval = time.Minute

// Snapshot is the node's hardware at one moment. All readers share it, so none may change it.
type Snapshot struct {
	// Devices are in topology order, and include those that cannot be used.
	Devices []npu.Device
	// EmptySlots are the chips of cards that were removed while the node was off. They are listed only so that the
	// remaining devices keep their positions.
	EmptySlots []npu.Device
	// FormerSerials has what was last known of the devices that are not up. Their cards may have been replaced since.
	FormerSerials map[npu.Address]string
	// Passthrough says that the devices are described for virtual machines. The fields about the rebellions driver
	// are then empty, and Control is the VFIO control node, which every virtual machine needs.
	Passthrough bool
	Control     npu.DeviceNode
	// DriverVersion is empty while no driver is loaded.
	DriverVersion string
	// Driver says where the driver's files are, unless DriverError says that there are none.
	Driver      host.Driver
	DriverError error
	// SMIError is why rbln-smi last failed to list the devices.
	SMIError error
	// SMIBroken says that rbln-smi has kept failing, so no RSD group can be made.
	SMIBroken bool
	// SMIPaused says that rbln-smi has not been tried: see [Inventory.PauseSMI].
	SMIPaused bool
	// Incomplete says that some PCI function did not answer, so there may be more devices.
	Incomplete bool
	// Bindings has an entry for each device that the driver describes in sysfs.
	Bindings map[npu.Address]Binding
}

// Binding identifies one binding of a device to the driver. Rebinding a device takes it out of its RSD group, and
// the Binding changes even if the device is back under the same name before the next scan.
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
	root     host.Root
	changed  func()
	hangs    host.HangDetector
	smiCache smiCache
	// memoryHangs is separate from hangs, so that a hung memory reading does not mark its device as faulty.
	memoryHangs host.HangDetector

	paused, passthrough atomic.Bool

	// scanning allows one scan at a time. It is held while the scan reads sysfs, waits for rbln-smi and calls
	// changed. Readers never take it, because they load last.
	scanning sync.Mutex
	last     atomic.Pointer[scanResult]
}

// New returns an empty inventory that calls changed whenever a scan finds a difference.
func New(root host.Root, client smi.Client, changed func()) *Inventory {
	inv := &Inventory{root: root, changed: changed, smiCache: smiCache{client: client}}
	inv.last.Store(&scanResult{})
	return inv
}

// Expect tells the inventory, before the first scan, which devices the last agent knew. If the scan does not find
// one of them, that device is reported as having left the bus.
func (inv *Inventory) Expect(devices []npu.Device) {
	inv.last.Store(&scanResult{Snapshot: Snapshot{Devices: devices}})
}

// Snapshot returns the result of the last scan.
func (inv *Inventory) Snapshot() Snapshot { return inv.last.Load().Snapshot }

// PauseSMI stops or resumes the inventory's use of rbln-smi, which would keep the module busy.
func (inv *Inventory) PauseSMI(paused bool) { inv.paused.Store(paused) }

// SetPassthrough chooses whether later scans describe the devices for virtual machines or for containers.
func (inv *Inventory) SetPassthrough(on bool) { inv.passthrough.Store(on) }

// SuspectSMI makes the next periodic check run rbln-smi, which is otherwise not run while nothing changes.
func (inv *Inventory) SuspectSMI() {
	inv.smiCache.mu.Lock()
	defer inv.smiCache.mu.Unlock()
	inv.smiCache.suspect = inv.smiCache.err == nil
}

// Scan reads all the hardware again. After an error the last snapshot stays in place.
func (inv *Inventory) Scan(ctx context.Context) error { return inv.rescan(ctx, nil) }

// rescan scans, unless outdated is set and another caller has already replaced that result.
func (inv *Inventory) rescan(ctx context.Context, outdated *scanResult) error {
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
	sameMode := last.Passthrough == inv.passthrough.Load()
	if described && sameMode && inv.devicesUnchanged(last, addresses) {
		return last.Snapshot, nil
	}
	// A scan that is under way may have read these devices before they changed, so this call runs its own.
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
