//go:build kernel

// Package kerneltest_test runs the node's packages on a real kernel, with the stand-in for the driver's module.
// It unbinds devices and unloads modules, so it runs only in the guest of `make test-kernel`.
package kerneltest_test

import (
	"context"
	"fmt"
	"os"
	"path"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/lab"
)

const (
	root       = host.Root("/")
	moduleFile = "/opt/stand-in/3.2.2/rebellions.ko"
)

// The guest's chips, as tests/kernel/qemu.go lays them out.
const (
	chipCount = 8

	firstChip        npu.Address = "0000:01:00.0"
	secondChip       npu.Address = "0000:02:00.0"
	behindSwitch     npu.Address = "0000:07:00.0"
	sharingItsGroup  npu.Address = "0000:08:00.0"
	divisibleChip    npu.Address = "0000:09:00.0"
	itsFirstFunction npu.Address = "0000:09:00.1"
)

func TestMain(m *testing.M) {
	if !lab.InVirtualMachine() {
		fmt.Println("These tests change the machine: run them with `make test-kernel`.")
		os.Exit(1)
	}
	m.Run()
}

// machine is the guest, with a driver installed on the host for the length of one test.
type machine struct {
	t         *testing.T
	inventory *inventory.Inventory
	binder    *vfio.Binder
}

func newMachine(t *testing.T) machine {
	m := machine{
		t:         t,
		inventory: inventory.New(root, smi.Client{Runner: &host.SMI{Root: root}}, func() {}),
		binder:    &vfio.Binder{Root: root, Timeout: 10 * time.Second, CheckNotInUse: usage.CheckUnbind},
	}
	m.check(os.Symlink("/root/bin/rbln-smi", "/usr/bin/rbln-smi"))
	t.Cleanup(func() { m.check(os.Remove("/usr/bin/rbln-smi")) })
	// With vfio-pci loaded first, the kernel offers a free device to it before the rebellions driver.
	m.check(m.binder.Load(t.Context()))
	t.Cleanup(func() { m.run("modprobe", "-r", vfio.Driver) })
	m.run("insmod", moduleFile)
	t.Cleanup(func() { m.run("rmmod", host.Module) })
	return m
}

func (m machine) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m machine) run(tool string, args ...string) {
	m.t.Helper()
	m.check(root.RunTool(context.Background(), tool, args...))
}

func (m machine) write(file, value string) {
	m.t.Helper()
	m.check(os.WriteFile(file, []byte(value), 0))
}

func pciFile(address npu.Address, name string) string {
	return path.Join(host.PCIDevices, string(address), name)
}

// await waits for a condition, which the kernel or udev may take a moment to bring about.
func (m machine) await(what string, holds func() bool) {
	m.t.Helper()
	condition := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, time.Minute, true, condition); err != nil {
		m.t.Fatalf("wait for %s: %v", what, err)
	}
}

// scan repeats a scan in which emulation has made a read so slow that it seemed to hang.
func (m machine) scan() inventory.Snapshot {
	m.t.Helper()
	m.await("a whole scan", func() bool {
		m.check(m.inventory.Scan(m.t.Context()))
		return !m.inventory.Snapshot().Incomplete
	})
	return m.inventory.Snapshot()
}

func (m machine) device(address npu.Address) npu.Device {
	m.t.Helper()
	device, found := m.scan().Device(address)
	if !found {
		m.t.Fatalf("a scan does not find %s", address)
	}
	return device
}

func (m machine) expectDriver(address npu.Address, want string) {
	m.t.Helper()
	if got := vfio.DriverOf(root, address); got != want {
		m.t.Errorf("%s is bound to %q, want %q", address, got, want)
	}
}
