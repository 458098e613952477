package sim

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// DriverRoot is where a driver container's files appear on the host.
const DriverRoot = "/run/rbln/driver"

const readyMarker = "run/rbln/validations/.driver-ctr-ready"

// NewHost installs and boots a machine below t.TempDir(). That needs root:
// without it the test is skipped, or fails if CI=true.
func NewHost(t testing.TB, spec Spec) *Host {
	t.Helper()
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("the simulator needs root to create device nodes")
		}
		t.Skip("the simulator needs root to create device nodes")
	}
	h, err := Install(t.TempDir(), spec)
	if err != nil {
		t.Fatalf("install the simulated host: %v", err)
	}
	h.standalone = true
	t.Cleanup(func() {
		if err := h.Shutdown(); err != nil {
			t.Errorf("shut the simulated host down: %v", err)
		}
	})
	if err := errors.Join(mergeUsr(h.root), h.Reboot()); err != nil {
		t.Fatalf("boot the simulated host: %v", err)
	}
	return h
}

// Reboot restarts a machine from NewHost: a new boot ID, an empty /run, no
// groups, faults or calls, and every device back, under new major numbers.
func (h *Host) Reboot() error {
	if !h.standalone {
		return errors.New("only a host from NewHost can be rebooted here: reboot the node that it runs in")
	}
	if err := h.unshareKernel(); err != nil {
		return err
	}
	if err := os.RemoveAll(h.path("run")); err != nil {
		return err
	}
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	release := "5.15.0-119-generic\n"
	if h.spec.Distro == RHEL {
		release = "5.14.0-427.13.1.el9_4.x86_64\n"
	}
	return errors.Join(
		writeFile(h.path("proc/sys/kernel/random/boot_id"), fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), 0o644),
		writeFile(h.path("proc/sys/kernel/osrelease"), []byte(release), 0o644),
		h.Boot(),
	)
}

// Boot fills /sys, /dev and /run as a fresh boot would, and leaves alone what
// others put there. It needs root, but no compiler.
//
// With DriverContainer it bind-mounts /sys and /dev below DriverRoot: in the
// mount namespace of PID if the root is /proc/PID/root, else in the caller's.
func (h *Host) Boot() error {
	if err := h.kernel.Boot(h.spec); err != nil {
		return fmt.Errorf("boot the simulated kernel: %w", err)
	}
	if err := kernel.Mknod(h.path("dev/null"), Number{Major: 1, Minor: 3}); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create /dev/null: %w", err)
	}
	if err := os.MkdirAll(h.path("run"), 0o755); err != nil {
		return err
	}
	if h.spec.Driver != DriverContainer {
		return nil
	}
	if err := h.unshareKernel(); err != nil {
		return err
	}
	if err := copyTree(h.path(driverImage), h.path(DriverRoot)); err != nil {
		return fmt.Errorf("publish the driver container's root: %w", err)
	}
	// The binds are not recursive, to leave out the real mounts below /sys.
	err := h.forKernelDirs(func(source, target string) error { return unix.Mount(source, target, "", unix.MS_BIND, "") })
	if err != nil {
		return fmt.Errorf("bind /sys and /dev below %s: %w", DriverRoot, err)
	}
	return writeFile(h.path(readyMarker), nil, 0o644)
}

// Shutdown undoes Boot's mounts, ends hangs and stops the kernel, after which
// the root can be deleted. A node whose mount namespace ends does not need it.
func (h *Host) Shutdown() error {
	err := h.kernel.Halt()
	if errors.Is(err, kernel.ErrNotBooted) {
		err = nil
	}
	return errors.Join(err, h.unshareKernel())
}

func (h *Host) unshareKernel() error {
	if h.spec.Driver != DriverContainer {
		return nil
	}
	return h.forKernelDirs(func(_, target string) error {
		err := unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("unmount %s: %w", target, err)
		}
		return nil
	})
}

var processRoot = regexp.MustCompile(`^(/proc/\d+)/root$`)

// forKernelDirs calls fn, in the machine's mount namespace, for /sys and /dev and their places below DriverRoot.
func (h *Host) forKernelDirs(fn func(source, target string) error) error {
	each := func(root string) error {
		return errors.Join(
			fn(filepath.Join(root, "sys"), filepath.Join(root, DriverRoot, "sys")),
			fn(filepath.Join(root, "dev"), filepath.Join(root, DriverRoot, "dev")),
		)
	}
	match := processRoot.FindStringSubmatch(h.root)
	if match == nil {
		return each(h.root)
	}
	return onSpareThread(func() error {
		namespace, err := os.Open(match[1] + "/ns/mnt")
		if err != nil {
			return err
		}
		defer func() { _ = namespace.Close() }()
		root, err := os.Open(h.root)
		if err != nil {
			return err
		}
		defer func() { _ = root.Close() }()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter %s: %w", namespace.Name(), err)
		}
		if err := root.Chdir(); err != nil {
			return err
		}
		return each(".")
	})
}

// onSpareThread runs fn on a thread that ends with it.
func onSpareThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self describes it.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(fn)
			return
		}
		done <- fn()
	}()
	return <-done
}
