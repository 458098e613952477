package boot

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/lab/internal/cgroup"
)

// setUp mounts what a kernel and an init system would, and changes root.
func (n *Node) setUp(setUpHardware func(root string) error) error {
	unix.Umask(0o022)
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := unix.Sethostname([]byte(n.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := n.mountBasics(); err != nil {
		return err
	}
	if err := n.fillDev(); err != nil {
		return err
	}
	if n.Simulated {
		if err := setUpHardware(n.Root); err != nil {
			return fmt.Errorf("boot the simulated hardware: %w", err)
		}
	}
	if err := n.showRealSysfs(); err != nil {
		return err
	}
	// This comes after /sys and before anything below /run: runc takes the first
	// cgroup mounts that it finds, and a driver container's root has more.
	if err := cgroup.Mount(n.path("sys/fs/cgroup"), n.Cgroups); err != nil {
		return err
	}
	if err := n.maskSysctls(); err != nil {
		return err
	}
	return n.changeRoot()
}

func (n *Node) path(elements ...string) string {
	return filepath.Join(n.Root, filepath.Join(elements...))
}

func (n *Node) mountBasics() error {
	if err := mount(n.Root, n.Root, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	// The disk may be mounted nodev or nosuid, which a host's root never is.
	if err := mount("", n.Root, "", unix.MS_BIND|unix.MS_REMOUNT, ""); err != nil {
		return err
	}
	for _, m := range []struct{ dir, kind, options string }{
		{"proc", "proc", ""},
		{"sys", "tmpfs", "mode=755"},
		{"dev", "tmpfs", "mode=755"},
		{"dev/pts", "devpts", "newinstance,ptmxmode=666"},
		{"dev/shm", "tmpfs", ""},
		{"run", "tmpfs", "mode=755"},
	} {
		if err := mountAt(m.kind, n.path(m.dir), m.kind, 0, m.options); err != nil {
			return err
		}
	}
	for dir, source := range n.Programs {
		if err := bindReadOnly(source, n.path(dir)); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) fillDev() error {
	for name, device := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
		"kmsg": unix.Mkdev(1, 3), // The kubelet must open it, but the kernel's log is not this node's.
	} {
		if err := unix.Mknod(n.path("dev", name), unix.S_IFCHR, int(device)); err != nil {
			return fmt.Errorf("create /dev/%s: %w", name, err)
		}
		if err := os.Chmod(n.path("dev", name), 0o666); err != nil {
			return err
		}
	}
	for name, target := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd"} {
		if err := os.Symlink(target, n.path("dev", name)); err != nil {
			return err
		}
	}
	return nil
}

// showRealSysfs adds the parts of the real sysfs that the kubelet reads.
func (n *Node) showRealSysfs() error {
	// A new mount shows the node's network devices, where /sys shows the machine's.
	sysfs := n.path("run/lab/sysfs")
	if err := mountAt("sysfs", sysfs, "sysfs", 0, ""); err != nil {
		return err
	}
	for _, dir := range []string{"devices/system/cpu", "devices/system/node", "devices/virtual/net", "class/net", "kernel/mm"} {
		if _, err := os.Stat(filepath.Join(sysfs, dir)); os.IsNotExist(err) {
			continue // A kernel without NUMA has no nodes.
		}
		if err := bindReadOnly(filepath.Join(sysfs, dir), n.path("sys", dir)); err != nil {
			return err
		}
	}
	for _, dir := range []string{"sys/block", "sys/bus/pci/devices", "sys/kernel/debug"} {
		if err := os.MkdirAll(n.path(dir), 0o755); err != nil {
			return err
		}
	}
	// The kernel lets a pod with hostUsers: false mount its /sys and /proc only where the node has both with
	// nothing mounted over them. So that sysfs stays, and a second proc goes beside it.
	return mountAt("proc", n.path("run/lab/proc"), "proc", 0, "")
}

// maskSysctls puts private files over the boot ID, and over the machine-wide
// settings that the kubelet overwrites.
func (n *Node) maskSysctls() error {
	masks := map[string]string{"kernel/random/boot_id": "kernel/random/uuid"}
	for _, key := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		masks[key] = key
	}
	for key, from := range masks {
		value, err := os.ReadFile(n.path("proc/sys", from))
		if err != nil {
			return err
		}
		private := n.path("run/lab", filepath.Base(key))
		if err := os.WriteFile(private, value, 0o644); err != nil {
			return err
		}
		if err := mount(private, n.path("proc/sys", key), "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) changeRoot() error {
	if err := os.Chdir(n.Root); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it can be detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	if err := unmount("."); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	// As under systemd, so that pods can ask for mount propagation.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func bindReadOnly(source, dir string) error {
	if err := mountAt(source, dir, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func mountAt(source, dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return mount(source, dir, kind, flags, options)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %q at %s: %w", source, target, err)
	}
	return nil
}

func unmount(dir string) error {
	if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}
