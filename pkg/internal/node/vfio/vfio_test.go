package vfio_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/node/vfio"
)

const address = "0000:05:00.0"

// deafHost has one device on the rebellions driver, and a kernel that acts on no write.
func deafHost(t *testing.T) (binder *vfio.Binder, bus string) {
	root := t.TempDir()
	bus = filepath.Join(root, "sys/bus/pci")
	var errs []error
	for _, file := range []string{"drivers/rebellions/unbind", "drivers/vfio-pci/bind", "devices/" + address + "/driver_override"} {
		errs = append(errs, os.MkdirAll(filepath.Dir(filepath.Join(bus, file)), 0o755), os.WriteFile(filepath.Join(bus, file), nil, 0o644))
	}
	if err := errors.Join(append(errs, os.Symlink("../../drivers/rebellions", bus+"/devices/"+address+"/driver"))...); err != nil {
		t.Fatal(err)
	}
	return &vfio.Binder{Root: host.Root(root), Timeout: 500 * time.Millisecond, CheckNotInUse: usage.CheckUnbind}, bus
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("error = %v, want one with %q", err, part)
	}
}

func TestOnlyTheDriverLinkIsBelieved(t *testing.T) {
	t.Parallel()
	binder, bus := deafHost(t)
	wantError(t, binder.Bind(t.Context(), address), "unbind has had no effect")
	if data, _ := os.ReadFile(bus + "/drivers/vfio-pci/bind"); len(data) > 0 {
		t.Errorf("bind was given %q for a device that still has a driver", data)
	}
}

func TestDeviceInUseIsNotTouched(t *testing.T) {
	t.Parallel()
	binder, bus := deafHost(t)
	root := string(binder.Root)
	if err := errors.Join(
		os.MkdirAll(root+"/dev", 0o755), unix.Mknod(root+"/dev/rbln0", unix.S_IFCHR|0o600, int(unix.Mkdev(120, 0))),
		os.MkdirAll(root+"/proc/77/fd", 0o755), os.Symlink(root+"/dev/rbln0", root+"/proc/77/fd/3"),
	); err != nil {
		t.Fatal(err)
	}
	wantError(t, binder.Bind(t.Context(), address), "process 77")
	if data, _ := os.ReadFile(bus + "/devices/" + address + "/driver_override"); len(data) > 0 {
		t.Errorf("the override was set to %q", data)
	}
}

func TestHangingWriteIsGivenUp(t *testing.T) {
	t.Parallel()
	binder, bus := deafHost(t)
	unbind := bus + "/drivers/rebellions/unbind"
	if err := errors.Join(os.Remove(unbind), unix.Mkfifo(unbind, 0o600)); err != nil {
		t.Fatal(err)
	}
	for range 2 { // the second must not add a writer
		wantError(t, binder.Bind(t.Context(), address), "unbind hangs")
	}
	wantError(t, binder.CheckNoPendingWrite(), address)
	if data, err := os.ReadFile(unbind); err != nil || len(data) > 0 {
		t.Errorf("a write that was given up on still said %q (%v)", data, err)
	}
	for deadline := time.Now().Add(time.Minute); binder.CheckNoPendingWrite() != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(binder.CheckNoPendingWrite())
		}
	}
}
