package host_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") != "true" {
		t.Skip("chroot and mknod need root")
	}
}

// await's limit only ends a test that has failed.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestSMI(t *testing.T) {
	needRoot(t)
	root := t.TempDir()
	write := func(name, content string) {
		must(t, os.MkdirAll(filepath.Dir(root+name), 0o755))
		must(t, os.WriteFile(root+name, []byte(content), 0o644))
	}
	write("/name", "host")
	write("/sys/bus/pci/uevent", "")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", root+"/usr/bin/rbln-smi", "./testdata/standin")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	must(t, build.Run())
	smi := &host.SMI{Root: host.Root(root)}
	run := func(args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		output, err := smi.Run(ctx, args...)
		return string(output), err
	}
	spawned := func(t *testing.T) (parent, child int) {
		await(t, "the stand-in has a child", func() bool {
			pids, _ := os.ReadFile(root + "/pids")
			_, err := fmt.Sscanln(string(pids), &parent, &child)
			return err == nil
		})
		must(t, os.Remove(root+"/pids"))
		process, err := os.FindProcess(child)
		must(t, err)
		t.Cleanup(func() { _ = process.Kill() })
		return parent, child
	}

	t.Run("output is bounded", func(t *testing.T) {
		if output, err := run("limit"); err != nil || len(output) != 4<<20 {
			t.Errorf("output at the limit: %d bytes, error %v", len(output), err)
		}
		// More often than calls may be stuck at once, to show that these do not count as stuck.
		for _, mode := range slices.Repeat([]string{"flood", "flood-stderr"}, 5) {
			if output, err := run(mode); output != "" || !strings.Contains(fmt.Sprint(err), "more than 4 MiB") {
				t.Errorf("%s: %d bytes, error %v", mode, len(output), err)
			}
		}
	})
	t.Run("a hang is killed with its children", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		done, late := make(chan error, 1), errors.New("too late")
		go func() { _, err := smi.Run(ctx, "hang"); done <- err }()
		parent, child := spawned(t)
		cancel(late)
		if err := <-done; !errors.Is(err, late) {
			t.Errorf("error = %v, want the context's cause", err)
		}
		await(t, "both processes have gone", func() bool { return !running(parent) && !running(child) })
	})
	t.Run("the error has the start of stderr", func(t *testing.T) {
		_, err := run("-j", "fail")
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "rbln-smi -j fail: exit status 3: device is busy") || len(text) > 400 {
			t.Errorf("error = %.500s", text)
		}
	})
	t.Run("stderr is output only for help", func(t *testing.T) {
		if output, err := run("noise"); err != nil || output != "{}" {
			t.Errorf("output %q, error %v", output, err)
		}
		if output, err := run("group", "--help"); err != nil || output != "usage: attach NPU ids" {
			t.Errorf("help %q, error %v", output, err)
		}
	})
	t.Run("a group command's child is neither awaited nor killed", func(t *testing.T) {
		output, err := run("group", "daemon")
		if _, child := spawned(t); err != nil || output != "done" || !running(child) {
			t.Errorf("output %q, error %v, child running: %t", output, err, running(child))
		}
	})
	t.Run("a driver root is entered only if it has sysfs", func(t *testing.T) {
		const driver = "/run/rbln/driver"
		want := func(prefix string) {
			t.Helper()
			if output, err := run("where"); err != nil || !strings.HasPrefix(output, prefix) {
				t.Errorf("output %q, error %v, want %q", output, err, prefix)
			}
		}
		write(driver+"/name", "driver")
		must(t, os.MkdirAll(root+driver+"/usr/bin", 0o755))
		must(t, os.Link(root+"/usr/bin/rbln-smi", root+driver+"/real-smi"))
		must(t, os.Symlink("/real-smi", root+driver+"/usr/bin/rbln-smi"))
		want("host /usr/bin/rbln-smi ")
		write("/run/rbln/validations/.driver-ctr-ready", "")
		want("host " + driver + "/real-smi " + driver + "/usr/lib64:")
		write(driver+"/sys/bus/pci/uevent", "")
		want("driver /usr/bin/rbln-smi ")
	})
}

func TestNoDriver(t *testing.T) {
	if _, err := (&host.SMI{Root: host.Root(t.TempDir())}).Run(t.Context(), "-j"); !errors.Is(err, host.ErrNoDriver) {
		t.Errorf("error = %v", err)
	}
}

func TestUsers(t *testing.T) {
	needRoot(t)
	sleep, err := exec.LookPath("sleep")
	must(t, err)
	for name, c := range map[string]struct {
		node, program           string
		deleted, found, monitor bool
		flags                   int
	}{
		"a device":       {node: "rbln3", program: "trainer", found: true},
		"a group":        {node: "rsd12", program: "trainer", found: true},
		"an accel node":  {node: "accel/accel4", program: "trainer", found: true},
		"a deleted node": {node: "rsd1", program: "trainer", deleted: true, found: true},
		"only its path":  {node: "rsd1", program: "trainer", flags: unix.O_PATH},
		"another device": {node: "ttyS0", program: "trainer"},
		"a monitor":      {node: "rbln3", program: "rbln-smd", found: true, monitor: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, node := t.TempDir(), npu.DeviceNode{Major: 1, Minor: 3} // /dev/null, since a node with no driver cannot be opened
			path := filepath.Join(dir, "dev", c.node)
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(node.Major, node.Minor))))
			file, err := os.OpenFile(path, c.flags, 0)
			must(t, err)
			must(t, os.Symlink(sleep, filepath.Join(dir, c.program)))
			cmd := exec.Command(filepath.Join(dir, c.program), "600")
			cmd.Args[0], cmd.ExtraFiles = "sleep", []*os.File{file}
			must(t, cmd.Start())
			end := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
			defer end()
			must(t, file.Close())
			if c.deleted {
				must(t, os.Remove(path))
			}
			await(t, "the process has its name", func() bool {
				command, _ := host.ReadText(fmt.Sprintf("/proc/%d/comm", cmd.Process.Pid))
				return command == c.program
			})
			find := func() (host.User, bool) {
				users, err := host.Root("/").Users()
				must(t, err)
				if i := slices.IndexFunc(users, func(u host.User) bool { return u.PID == cmd.Process.Pid }); i >= 0 {
					return users[i], true
				}
				return host.User{}, false
			}
			user, found := find()
			if found != c.found || found && (user.Command != c.program || !user.HasOpen() || user.Uses(node) == c.monitor || user.Uses(npu.DeviceNode{Major: 120, Minor: 4})) {
				t.Errorf("found %t: %#v", found, user)
			}
			end()
			if user, found := find(); found {
				t.Errorf("%s is listed after its end", user)
			}
		})
	}
}
