// Package vfio owns the binding of NPUs: it moves them between the rebellions driver and vfio-pci, which passes
// them to virtual machines.
//
// Each move looks only at the device's driver link and takes the steps that are left. Repeating a move therefore
// finishes one that a crash cut short, and does nothing to one that is complete.
package vfio

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	// Driver is the kernel driver of a device that a virtual machine can have.
	Driver = "vfio-pci"
	// ControlNode is what a process needs beside the nodes of its IOMMU groups.
	ControlNode = "/dev/vfio/vfio"
)

// GroupNode is the device node of an IOMMU group.
func GroupNode(group string) string { return "/dev/vfio/" + group }

func driverDir(driver string) string { return path.Join(host.PCIBus, "drivers", driver) }

func deviceDir(address npu.Address) string { return path.Join(host.PCIDevices, string(address)) }

// link returns the last element of a link in the device's directory, or nothing if there is none.
func link(root host.Root, address npu.Address, name string) string {
	dir, err := root.Path(deviceDir(address))
	if err != nil {
		return ""
	}
	return host.LinkName(dir, name)
}

// DriverOf returns the name of the kernel driver that has the device right now, if any.
func DriverOf(root host.Root, address npu.Address) string { return link(root, address, "driver") }

// GroupNodeOf returns the device node of the device's IOMMU group.
func GroupNodeOf(root host.Root, address npu.Address) string {
	return GroupNode(link(root, address, "iommu_group"))
}

// IsBound reports whether vfio-pci has the device right now.
func IsBound(root host.Root, address npu.Address) bool {
	return link(root, address, "driver") == Driver
}

// IsReleased reports whether nothing is left for [Binder.Restore] to do, because the device is with the rebellions
// driver, has left the bus, or waits for that module with no driver.
func IsReleased(root host.Root, address npu.Address) bool {
	if driver := link(root, address, "driver"); driver != "" {
		return driver == host.Module
	}
	if root.Exists(deviceDir(address)) && root.Exists(driverDir(host.Module)) {
		return false
	}
	// The override is read last, because some kernels block that read while they hold an unbind.
	// A device that has left the bus has none.
	override, _ := root.Text(path.Join(deviceDir(address), "driver_override"))
	return override != Driver
}

// Binder moves one device at a time. Only [Binder.CheckNoPendingWrite] may be called concurrently with another method.
type Binder struct {
	Root host.Root
	// Timeout is how long the kernel may take over one step.
	Timeout time.Duration
	// CheckNotInUse returns an error while a process would lose a device that is unbound.
	CheckNotInUse func(host.Root, ...npu.Address) error

	// writing has, by address, the file of each write that has not returned. The kernel holds an unbind
	// for as long as the driver likes, and nothing can cancel it.
	writing sync.Map
}

// CheckNoPendingWrite returns an error while a write that was given up on may still take effect.
func (b *Binder) CheckNoPendingWrite() (err error) {
	for address, file := range b.writing.Range {
		err = fmt.Errorf("the kernel has not finished a write to %s for %s: see the kernel log", file, address)
	}
	return err
}

// Load makes sure that the host has the vfio-pci driver.
func (b *Binder) Load(ctx context.Context) error {
	loaded := func() bool { return b.Root.Exists(driverDir(Driver)) }
	if loaded() {
		return nil
	}
	err := b.Root.RunTool(ctx, "modprobe", Driver)
	if err == nil && !b.await(ctx, loaded) {
		err = errors.New("modprobe succeeded, but the driver has not appeared")
	}
	if err != nil {
		return fmt.Errorf("the host cannot load %s; "+
			"install the modules vfio, vfio_pci and vfio_iommu_type1 for its kernel: %w", Driver, err)
	}
	return nil
}

// Bind gives a device to vfio-pci, unless a process uses it.
func (b *Binder) Bind(ctx context.Context, address npu.Address) error {
	current := link(b.Root, address, "driver")
	if current == Driver {
		return nil
	}
	if err := b.CheckNotInUse(b.Root, address); err != nil {
		return err
	}
	// The override is set before the unbind, so that a driver that is loaded meanwhile cannot take the device.
	if err := b.override(ctx, address, Driver); err != nil {
		return err
	}
	if current != "" {
		if err := b.move(ctx, address, path.Join(driverDir(current), "unbind"), ""); err != nil {
			return err
		}
	}
	return b.move(ctx, address, path.Join(driverDir(Driver), "bind"), Driver)
}

// Restore undoes any part of Bind, unless a process uses the device. If the rebellions module is not
// loaded, the device is left with no driver, for the module to find.
func (b *Binder) Restore(ctx context.Context, address npu.Address) error {
	if !b.Root.Exists(deviceDir(address)) {
		return nil
	}
	bound := IsBound(b.Root, address)
	if bound {
		if err := b.CheckNotInUse(b.Root, address); err != nil {
			return err
		}
	}
	if err := b.override(ctx, address, ""); err != nil {
		return err
	}
	if bound {
		if err := b.move(ctx, address, path.Join(driverDir(Driver), "unbind"), ""); err != nil {
			return err
		}
	}
	if link(b.Root, address, "driver") != "" || !b.Root.Exists(driverDir(host.Module)) {
		return nil
	}
	return b.bindNative(ctx, address)
}

// bindNative binds the device to the rebellions driver. It writes to that driver's bind file, because drivers_probe
// would give the device back to a vfio-pci that has been told the device's IDs.
func (b *Binder) bindNative(ctx context.Context, address npu.Address) error {
	bindFile := path.Join(driverDir(host.Module), "bind")
	if link(b.Root, address, "physfn") == "" {
		return b.move(ctx, address, bindFile, host.Module)
	}
	// With sriov_drivers_autoprobe=0, the kernel binds a virtual function only while it has an override.
	if err := b.override(ctx, address, host.Module); err != nil {
		return err
	}
	if err := b.move(ctx, address, bindFile, host.Module); err != nil {
		return err
	}
	return b.override(ctx, address, "")
}

func (b *Binder) override(ctx context.Context, address npu.Address, driver string) error {
	return b.write(ctx, address, path.Join(deviceDir(address), "driver_override"), driver)
}

// move writes the device's address to a file, and waits for the driver that this should give it.
func (b *Binder) move(ctx context.Context, address npu.Address, file, driver string) error {
	before := link(b.Root, address, "driver")
	moved := func() bool {
		now := link(b.Root, address, "driver")
		// An unbind has worked even if another driver has taken the device since.
		unbound := driver == "" && now != before
		return now == driver || unbound
	}
	if moved() {
		return nil
	}
	err := b.write(ctx, address, file, string(address))
	if err != nil && !moved() {
		return err
	}
	if !b.await(ctx, moved) {
		return fmt.Errorf("a write to %s has had no effect: see the kernel log", file)
	}
	return nil
}

func (b *Binder) await(ctx context.Context, condition func() bool) bool {
	holds := func(context.Context) (bool, error) { return condition(), nil }
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, b.Timeout, true, holds) == nil
}

// write writes to a sysfs file, and gives up after the timeout. It refuses while an earlier write for the same
// device still hangs, so that stuck threads do not pile up.
func (b *Binder) write(ctx context.Context, address npu.Address, hostPath, value string) error {
	file, err := b.Root.Path(hostPath)
	if err != nil {
		return err
	}
	hangs := func(file any) error { return fmt.Errorf("a write to %s hangs: see the kernel log", file) }
	if earlier, stuck := b.writing.LoadOrStore(address, hostPath); stuck {
		return hangs(earlier)
	}
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		err := writeOnce(ctx, file, value+"\n")
		b.writing.Delete(address)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return hangs(hostPath)
	}
}

func writeOnce(ctx context.Context, name, value string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	// Opening may have blocked for so long that the device has a user again, so a late write is skipped.
	err = ctx.Err()
	if err == nil {
		_, err = file.WriteString(value)
	}
	return errors.Join(err, file.Close())
}
