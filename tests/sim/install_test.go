package sim_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"rbln-npu-operator/tests/sim"
)

func TestLibrariesLoad(t *testing.T) {
	const source = `#include <dlfcn.h>
#include <stdio.h>
int main(void) {
	void *lib = dlopen("librbln-ml.so.1", RTLD_NOW);
	if (!lib) { puts(dlerror()); return 1; }
	puts(((const char *(*)(void))dlsym(lib, "rbln_ml_version"))());
	return 0;
}`
	program := filepath.Join(t.TempDir(), "load")
	cc := exec.Command("cc", "-xc", "-", "-o", program, "-ldl")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}
	for distro, id := range map[sim.Distro]string{sim.Ubuntu: "ID=ubuntu", sim.RHEL: `ID="rhel"`} {
		h := newHost(t, func(s *sim.Spec) { s.Distro = distro })
		equal(t, "os-release has "+id, strings.Contains(read(t, h, "etc/os-release"), id), true)
		dir := sim.LibraryDir(distro)
		load := func() string {
			cmd := exec.Command(program)
			cmd.Env = []string{"LD_LIBRARY_PATH=" + h.Root() + dir}
			out, _ := cmd.Output()
			return string(out)
		}
		equal(t, "version", load(), sim.MLVersion+"\n")
		equal(t, "dev link", resolve(t, h, dir+"/librbln-ccl.so"), dir+"/librbln-ccl.so.1.0.0")
		equal(t, "provider", resolve(t, h, dir+"/libibverbs/libmlx5-rdmav34.so"), dir+"/libmlx5.so.1.22.39.0")
		target, err := os.Readlink(h.Root() + dir + "/librbln-thunk.so.1")
		check(t, err)
		equal(t, "absolute link", target, dir+"/librbln-thunk.so.1.0.0")

		check(t, os.Remove(h.Root()+dir+"/libnpudep.so.2"))
		equal(t, "the dependency is missed", strings.Contains(load(), "libnpudep.so.2"), true)
	}
}

func TestToolsWithoutAKernel(t *testing.T) {
	newHost(t, nil) // for its check of root
	root, spec := t.TempDir(), sim.CR13x4()
	spec.DriverVersion = "3.4.1~rc1"
	check(t, errors.Join(os.Mkdir(root+"/etc", 0o755), os.WriteFile(root+"/etc/os-release", []byte("ID=debian"), 0o644)))
	h, err := sim.Install(root, spec)
	check(t, err)
	equal(t, "os-release", read(t, h, "etc/os-release"), "ID=debian")
	equal(t, "rbln-stat", chrooted(t.Context(), root, "/usr/bin/rbln-stat --version"), result{Stdout: "rbln-smi 3.4.1~rc1\n"})
	equal(t, "bandwidth test", chrooted(t.Context(), root, "/usr/bin/rblnBandwidthLatencyTest").Exit, 0)
	runner(executable).exits(t, h, "-j", 1)
}

func TestNoDriver(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.Driver = sim.DriverNone })
	for path, want := range map[string]bool{"usr/bin/rbln-smi": false, "sys/module/rebellions": false, "dev/rbln0": false, "sys/bus/pci/devices/" + npu0: true} {
		equal(t, path, exists(h, path), want)
	}
}

func TestRmmod(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.Driver = sim.DriverNone })
	rmmod := func(name string) result { return chrooted(t.Context(), h.Root(), "/usr/sbin/rmmod "+name) }
	equal(t, "no module", rmmod("rebellions"), result{Stderr: "rmmod: ERROR: Module rebellions is not currently loaded\n", Exit: 1})
	check(t, errors.Join(h.LoadModule(), h.StartProcess(npu1, 4242)))
	equal(t, "in use", rmmod("rebellions"), result{Stderr: "rmmod: ERROR: Module rebellions is in use\n", Exit: 1})
	check(t, h.StopProcess(4242))
	hold, err := sim.HoldModule(h.Root())
	check(t, err)
	equal(t, "held", rmmod("rebellions"), result{Stderr: "rmmod: ERROR: Module rebellions is in use\n", Exit: 1})
	check(t, hold.Close())
	equal(t, "another module", rmmod("other").Exit, 1)
	equal(t, "still loaded", exists(h, "sys/module/rebellions"), true)
	equal(t, "idle", rmmod("rebellions"), result{})
	equal(t, "unloaded", exists(h, "sys/module/rebellions") || exists(h, "dev/rbln0"), false)
}

func TestEnsureModule(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.Driver = sim.DriverNone })
	for _, version := range []string{"3.1.0", "3.2.0"} {
		check(t, sim.EnsureModule(h.Root(), version))
		equal(t, "version after loading "+version, read(t, h, "sys/module/rebellions/version"), "3.1.0")
	}
	check(t, errors.Join(h.UnloadModule(), sim.EnsureModule(h.Root(), "3.2.0")))
	equal(t, "version after a reload", read(t, h, "sys/class/rebellions/rbln0/kernel_version"), "3.2.0")
	equal(t, "loads", h.ModuleLoads(), 2)
}

func checkDriverContainer(t *testing.T, h *sim.Host) {
	t.Helper()
	equal(t, "host rbln-smi", exists(h, "usr/bin/rbln-smi"), false)
	equal(t, "marker", exists(h, "run/rbln/validations/.driver-ctr-ready"), true)
	equal(t, "library", exists(h, sim.DriverRoot+sim.LibraryDir(sim.Ubuntu)+"/librbln-ml.so.1"), true)
	equal(t, "create", chrooted(t.Context(), h.Root()+sim.DriverRoot, "/usr/bin/rbln-smi group -c 1 -a 1"), result{})
	equal(t, "groups", h.Groups(), groups{1: {npu1}})
	equal(t, "the host has the node", exists(h, "dev/rsd1"), true)
}

func TestDriverContainer(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.Driver = sim.DriverContainer })
	checkDriverContainer(t, h)
	check(t, h.Reboot())
	checkDriverContainer(t, h)
	check(t, h.Shutdown())
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	check(t, err)
	equal(t, "mounts are left", strings.Contains(string(mounts), h.Root()), false)
}

// TestMain doubles as a node: a process with its own mounts and root.
func TestMain(m *testing.M) {
	root := os.Getenv("SIM_TEST_NODE_ROOT")
	if root == "" {
		os.Exit(m.Run())
	}
	var errs []error
	for _, dir := range []string{"/sys", "/dev", "/run"} {
		errs = append(errs, os.Mkdir(root+dir, 0o755), syscall.Mount("tmpfs", root+dir, "tmpfs", 0, ""))
	}
	fmt.Println(errors.Join(append(errs, syscall.Chroot(root))...))
	_, _ = os.Stdin.Read(make([]byte, 1))
}

func TestBootFromOutsideANode(t *testing.T) {
	spec := newHost(t, func(s *sim.Spec) { s.Driver = sim.DriverContainer }).Spec()
	root := t.TempDir()
	_, err := sim.Install(root, spec)
	check(t, err)

	node := exec.Command("/proc/self/exe")
	node.Env = append(os.Environ(), "SIM_TEST_NODE_ROOT="+root)
	node.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	stdin, err := node.StdinPipe()
	check(t, err)
	stdout, err := node.StdoutPipe()
	check(t, errors.Join(err, node.Start()))
	defer func() { check(t, errors.Join(stdin.Close(), node.Wait())) }()
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("start the node: %s", line)
	}

	h, err := sim.Open(fmt.Sprintf("/proc/%d/root", node.Process.Pid))
	check(t, err)
	check(t, h.Boot())
	checkDriverContainer(t, h)
	if _, err := os.Stat(root + "/run/rbln"); err == nil {
		t.Error("Boot wrote outside the node's mounts")
	}
}

func BenchmarkNewHost(b *testing.B) {
	for b.Loop() {
		sim.NewHost(b, sim.CA25x8())
	}
}
