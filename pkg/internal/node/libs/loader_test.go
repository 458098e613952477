package libs

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/google/go-cmp/cmp"
)

const probeSource = `
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
	for (int i = 2; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		puts(library ? ((const char *(*)(void))dlsym(library, argv[1]))() : dlerror());
	}
	return 0;
}`

// newImage returns a merged-/usr image with this machine's glibc and /probe,
// which takes a function and libraries, and prints what it returns in each.
func newImage(t *testing.T) tree {
	// A stricter umask would shut the non-root user out of the image.
	umask := syscall.Umask(0o022)
	t.Cleanup(func() { syscall.Umask(umask) })
	image := newTree(t)
	must(t, os.Chmod(image.dir, 0o755))
	image.link("/lib", "usr/lib")
	image.link("/lib64", "usr/lib64")
	image.write("/etc/ld.so.conf", "")
	image.compile("/probe", probeSource, "-ldl")
	out, err := exec.Command("ldd", image.at("/probe")).Output()
	must(t, err)
	for _, name := range regexp.MustCompile(`/\S+`).FindAllString(string(out), -1) {
		image.write("/usr"+strings.TrimPrefix(name, "/usr"), tree{t, "/"}.read(name))
	}
	return image
}

// runInImage runs /probe as a non-root user on a read-only root, with the
// mounts applied as a container runtime would.
func runInImage(host, image tree, mounts []Mount, args []string) (out []byte, err error) {
	bind := func(source, target string) error {
		return syscall.Mount(source, target, "", syscall.MS_BIND|syscall.MS_REC, "")
	}
	run := func() ([]byte, error) {
		if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
			return nil, fmt.Errorf("unshare: %w", err)
		}
		if err := syscall.Mount("", "/", "", syscall.MS_PRIVATE|syscall.MS_REC, ""); err != nil {
			return nil, fmt.Errorf("make mounts private: %w", err)
		}
		if err := bind(image.dir, image.dir); err != nil {
			return nil, err
		}
		for _, m := range mounts {
			target, err := securejoin.SecureJoin(image.dir, m.ContainerPath)
			if err != nil {
				return nil, err
			}
			if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
				return nil, err
			}
			mountPoint, err := os.OpenFile(target, os.O_CREATE, 0o644)
			if err != nil {
				return nil, err
			}
			mountPoint.Close()
			if err := bind(filepath.Join(host.dir, m.HostPath), target); err != nil {
				return nil, fmt.Errorf("mount %v: %w", m, err)
			}
		}
		if err := syscall.Mount("", image.dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""); err != nil {
			return nil, fmt.Errorf("make the root read-only: %w", err)
		}
		cmd := exec.Command("/probe", args...)
		cmd.Dir, cmd.Env = "/", []string{}
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: image.dir, Credential: &syscall.Credential{Uid: 65532, Gid: 65532}}
		return cmd.CombinedOutput()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked: the namespace ends with the thread
		out, err = run()
	}()
	<-done
	return out, err
}

func TestGlibcLoadsBySoname(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("this test needs root")
		}
		t.Skip("this test needs root")
	}
	defer syscall.Umask(syscall.Umask(0o022))
	host := newTree(t)
	tree{t, host.at("/run/rbln/driver")}.installDriver("/usr/local/lib")
	mounts, err := NewFinder(host.dir).Find("/run/rbln/driver")
	must(t, err)

	check := func(t *testing.T, image tree, mounts []Mount, imageLibz string) {
		out, err := runInImage(host, image, mounts, []string{"origin", "librbln-ml.so.3", "librbln-ml.so", "libmlx5-rdmav34.so", "libnl-3.so.200", "libz.so.1"})
		if err != nil {
			t.Fatalf("probe: %v\n%s", err, out)
		}
		want := []string{
			"/usr/local/lib/librbln-ml.so.3.0.0", "/usr/local/lib/librbln-ml.so.3.0.0",
			"/usr/local/lib/libmlx5.so.1.24", "/usr/local/lib/libnl-3.so.200", imageLibz,
		}
		if diff := cmp.Diff(want, strings.Split(strings.TrimSpace(string(out)), "\n")); diff != "" {
			t.Errorf("loaded (-want +got):\n%s", diff)
		}
	}
	addLibz := func(image tree, dir string) string {
		image.library(dir+"/libz.so.1.2", "libz.so.1")
		image.link(dir+"/libz.so.1", "libz.so.1.2")
		return dir + "/libz.so.1.2"
	}

	t.Run("bare image", func(t *testing.T) { check(t, newImage(t), mounts, "/usr/local/lib/libz.so.1.3") })

	t.Run("Debian image with its own libz and no cache", func(t *testing.T) {
		if _, err := os.Stat(ubuntuLib); err != nil {
			t.Skip("this machine's loader is not Debian's")
		}
		image := newImage(t)
		check(t, image, mounts, addLibz(image, ubuntuLib))
	})

	// RHEL's loader searches /usr/lib64 alone. Debian's does the same once its
	// directory is a link to that one and nothing is mounted in /usr/lib.
	t.Run("RHEL image with its own libz", func(t *testing.T) {
		image := newImage(t)
		glibc, err := filepath.Glob(image.at(ubuntuLib) + "/*")
		must(t, err)
		for _, name := range glibc {
			must(t, os.Rename(name, image.at("/usr/lib64/"+path.Base(name))))
		}
		image.link(ubuntuLib, "../lib64")
		libz := addLibz(image, "/usr/lib64")
		if out, err := exec.Command("/sbin/ldconfig", "-r", image.dir).CombinedOutput(); err != nil {
			t.Fatalf("ldconfig: %v\n%s", err, out)
		}
		var searched []Mount
		for _, m := range mounts {
			if path.Dir(m.ContainerPath) != "/usr/lib" {
				searched = append(searched, m)
			}
		}
		check(t, image, searched, libz)
	})
}
