//go:build kernel

package kerneltest_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// vfioClient has the three files through which a virtual machine's process holds a device.
type vfioClient struct{ container, group, device *os.File }

// takeDevice makes the calls that QEMU makes. The kernel refuses them unless the whole IOMMU group is fit for use.
func (m machine) takeDevice(address npu.Address) (client vfioClient) {
	m.t.Helper()
	// These numbers are from linux/vfio.h.
	const setIOMMU, groupSetContainer, groupGetDeviceFD, type1v2 = 0x3b66, 0x3b68, 0x3b6a, 3
	var containerErr, groupErr error
	client.container, containerErr = os.OpenFile(vfio.ControlNode, os.O_RDWR, 0)
	client.group, groupErr = os.OpenFile(vfio.GroupNodeOf(root, address), os.O_RDWR, 0)
	m.t.Cleanup(func() { client.close() })
	m.check(errors.Join(containerErr, groupErr))
	m.check(unix.IoctlSetPointerInt(int(client.group.Fd()), groupSetContainer, int(client.container.Fd())))
	m.check(unix.IoctlSetInt(int(client.container.Fd()), setIOMMU, type1v2))
	name, err := unix.BytePtrFromString(string(address))
	m.check(err)
	device, _, errno := unix.Syscall(unix.SYS_IOCTL, client.group.Fd(), groupGetDeviceFD, uintptr(unsafe.Pointer(name)))
	if errno != 0 {
		m.t.Fatalf("get the device %s from its group: %v", address, errno)
	}
	client.device = os.NewFile(device, string(address))
	return client
}

func (c vfioClient) close() {
	c.device.Close()
	c.group.Close()
	c.container.Close()
}

func expectWaitsForUser(t *testing.T, err error) {
	t.Helper()
	if inUse, is := errors.AsType[*usage.UnbindError](err); !is || inUse.User.PID != os.Getpid() {
		t.Fatalf("the move gave %v, want it to wait for this process", err)
	}
}

func TestBindAndRestore(t *testing.T) {
	for name, address := range map[string]npu.Address{"own-group": firstChip, "group-shared-with-a-bridge": behindSwitch} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			node, err := os.Open(m.device(address).Node.Path)
			m.check(err)
			defer node.Close()
			expectWaitsForUser(t, m.binder.Bind(t.Context(), address))
			m.check(node.Close())

			m.check(m.binder.Bind(t.Context(), address))
			m.inventory.SetPassthrough(true)
			if device := m.device(address); device.Problem != "" || device.Node.Path != vfio.GroupNodeOf(root, address) {
				t.Errorf("the bound chip is %+v", device)
			}
			client := m.takeDevice(address)
			if problem := m.device(address).Problem; problem != "" {
				t.Errorf("under a client, the chip has the problem %q", problem)
			}
			expectWaitsForUser(t, m.binder.Restore(t.Context(), address))
			client.close()
			m.check(m.binder.Restore(t.Context(), address))
			m.expectDriver(address, host.Module)
		})
	}
}

func TestSharedIOMMUGroup(t *testing.T) {
	m := newMachine(t)
	m.inventory.SetPassthrough(true)
	if device := m.device(sharingItsGroup); device.Obstacle != npu.IOMMUGroupShared || !strings.Contains(device.Problem, "0000:08:00.1") {
		t.Errorf("the chip that shares its group is %+v", device)
	}
}

// A client may close the group and keep the device. Nothing in /proc then says which device that is, so the agent
// asks for the unbind, and the kernel holds that until the client lets go.
func TestUnbindThatTheKernelHolds(t *testing.T) {
	m := newMachine(t)
	m.check(m.binder.Bind(t.Context(), firstChip))
	client := m.takeDevice(firstChip)
	m.check(client.group.Close())
	m.binder.Timeout = 3 * time.Second
	if err := m.binder.Restore(t.Context(), firstChip); err == nil {
		t.Error("the restore has succeeded under a client")
	}
	if m.binder.CheckNoPendingWrite() == nil {
		t.Error("the binder does not know that its write is pending")
	}

	// The kernel has locked the device meanwhile, which must not stop the agent's reads.
	released := make(chan bool, 1)
	go func() { released <- vfio.IsReleased(root, firstChip) }()
	m.await("IsReleased to answer", func() bool { return len(released) > 0 })
	if <-released {
		t.Error("the chip counts as released under a client")
	}
	m.inventory.SetPassthrough(true)
	if m.device(firstChip).Problem == "" {
		t.Error("the chip is offered in the middle of its unbind")
	}

	client.close()
	m.await("the unbind to end", func() bool { return m.binder.CheckNoPendingWrite() == nil })
	m.check(m.binder.Restore(t.Context(), firstChip))
	m.expectDriver(firstChip, host.Module)
}

// A host may have `options vfio-pci ids=1eff:1220`.
func TestRestoreWhenVFIOHasTheIDs(t *testing.T) {
	m := newMachine(t)
	m.write("/sys/bus/pci/drivers/vfio-pci/new_id", "1eff 1220")
	m.check(m.binder.Bind(t.Context(), firstChip))
	m.check(m.binder.Restore(t.Context(), firstChip))
	m.expectDriver(firstChip, host.Module)
}

func TestVirtualFunctions(t *testing.T) {
	for _, autoprobe := range []string{"1", "0"} {
		t.Run("autoprobe="+autoprobe, func(t *testing.T) {
			m := newMachine(t)
			m.write(pciFile(divisibleChip, "sriov_drivers_autoprobe"), autoprobe)
			m.write(pciFile(divisibleChip, "sriov_numvfs"), "4")
			snapshot := m.scan()
			if _, listed := snapshot.Device(divisibleChip); listed || len(snapshot.Devices) != chipCount-1+4 {
				t.Errorf("want four functions in the place of their chip, and have %+v", snapshot.Devices)
			}
			if function := m.device(itsFirstFunction); function.Parent != divisibleChip || function.VFs != 4 || function.Unbound != (autoprobe == "0") {
				t.Errorf("the first function is %+v", function)
			}

			m.check(m.binder.Bind(t.Context(), itsFirstFunction))
			m.inventory.SetPassthrough(true)
			if problem := m.device(itsFirstFunction).Problem; problem != "" {
				t.Errorf("the bound function has the problem %q", problem)
			}
			m.takeDevice(itsFirstFunction).close()
			m.check(m.binder.Restore(t.Context(), itsFirstFunction))
			m.expectDriver(itsFirstFunction, host.Module)

			m.write(pciFile(divisibleChip, "sriov_numvfs"), "0")
			m.inventory.SetPassthrough(false)
			if devices := m.scan().Devices; len(devices) != chipCount {
				t.Errorf("without the functions, the scan gives %+v", devices)
			}
		})
	}
}
