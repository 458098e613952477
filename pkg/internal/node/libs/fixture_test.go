package libs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var (
	native    = architectures[runtime.GOARCH]
	ubuntuLib = "/usr/lib/" + native.triplet
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree builds a root file system in a directory.
type tree struct {
	t   testing.TB
	dir string
}

func newTree(t testing.TB) tree { return tree{t, t.TempDir()} }

// at returns where name is, having made its directory.
func (r tree) at(name string) string {
	r.t.Helper()
	name = filepath.Join(r.dir, name)
	must(r.t, os.MkdirAll(filepath.Dir(name), 0o755))
	return name
}

func (r tree) write(name, content string) {
	r.t.Helper()
	must(r.t, os.WriteFile(r.at(name), []byte(content), 0o755))
}

func (r tree) read(name string) string {
	r.t.Helper()
	content, err := os.ReadFile(r.at(name))
	must(r.t, err)
	return string(content)
}

func (r tree) link(name, target string) {
	r.t.Helper()
	must(r.t, os.RemoveAll(r.at(name)))
	must(r.t, os.Symlink(target, r.at(name)))
}

func (r tree) compile(name, source string, flags ...string) {
	r.t.Helper()
	cmd := exec.Command("cc", append([]string{"-o", r.at(name), "-Wl,--no-as-needed", "-xc", "-", "-xnone"}, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("compile %s: %v\n%s", name, err, out)
	}
}

// library builds a shared object whose function origin returns its path. flags
// go to the compiler: the libraries that it needs, and search paths.
func (r tree) library(name, soname string, flags ...string) {
	r.t.Helper()
	source := fmt.Sprintf("const char *origin(void) { return %q; }", name)
	r.compile(name, source, append([]string{"-shared", "-fPIC", "-Wl,-soname," + soname}, flags...)...)
}

// installDriver installs a driver in a merged-/usr root whose libraries are in lib.
func (r tree) installDriver(lib string) {
	r.t.Helper()
	r.link("/lib", "usr/lib")
	r.link("/lib64", "usr/lib64")
	r.library(lib+"/libstdc++.so.6", "libstdc++.so.6")
	r.library(lib+"/libz.so.1.3", "libz.so.1")
	r.link(lib+"/libz.so.1", "libz.so.1.3")
	r.link(lib+"/libz.so", "libz.so.1")
	r.library(lib+"/libnl-3.so.200", "libnl-3.so.200")
	r.library(lib+"/libtinfo.so.6", "libtinfo.so.6")
	r.library(lib+"/libunrelated.so.1", "libunrelated.so.1")

	r.library(lib+"/libibverbs.so.1", "libibverbs.so.1", r.at(lib+"/libnl-3.so.200"))
	r.library(lib+"/libmlx5.so.1.24", "libmlx5.so.1", r.at(lib+"/libibverbs.so.1"))
	r.link(lib+"/libibverbs/libmlx5-rdmav34.so", "../libmlx5.so.1.24")
	r.write("/etc/libibverbs.d/mlx5.driver", "driver mlx5\n")
	r.write("/etc/libibverbs.d/absent.driver", "driver absent\n")

	r.library(lib+"/librbln-ml.so.3.0.0", "librbln-ml.so.3", r.at(lib+"/libz.so.1"))
	r.link(lib+"/librbln-ml.so.3", "librbln-ml.so.3.0.0")
	r.link(lib+"/librbln-ml.so", "/etc/alternatives/rbln-ml")
	r.link("/etc/alternatives/rbln-ml", lib+"/librbln-ml.so.3")
	// No link gives this one its soname.
	r.library(lib+"/librbln-ccl.so.3.0.0", "librbln-ccl.so.3", r.at(lib+"/libstdc++.so.6"))

	r.compile("/usr/bin/rbln-smi", "int main(void) { return 0; }", r.at(lib+"/libtinfo.so.6"))
	r.link("/usr/bin/rbln-stat", "/usr/bin/rbln-smi")
	r.write("/usr/local/bin/rblnBandwidthLatencyTest", "#!/bin/sh\n")
}
