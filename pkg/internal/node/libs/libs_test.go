package libs

import (
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// checkProvided compares the host files behind /usr/local/lib/rbln, by name.
func checkProvided(t *testing.T, f *Finder, want map[string]string) {
	t.Helper()
	mounts, err := f.Find("/")
	must(t, err)
	got := map[string]string{}
	for _, m := range mounts {
		if name, ok := strings.CutPrefix(m.ContainerPath, "/usr/local/lib/rbln/"); ok {
			got[name] = m.HostPath
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("libraries (-want +got):\n%s", diff)
	}
}

func TestLayouts(t *testing.T) {
	for _, tc := range []struct{ name, lib, driverRoot, realRoot string }{
		{"Ubuntu host", ubuntuLib, "/", "/"},
		{"RHEL host", "/usr/lib64", "/", "/"},
		{"Ubuntu driver container", ubuntuLib, "/run/rbln/driver", "/run/rbln/driver"},
		{"RHEL driver container behind a link", "/usr/lib64", "/var/run/rbln/driver/", "/run/rbln/driver"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			host := newTree(t)
			host.link("/var/run", "/run")
			tree{t, host.at(tc.realRoot)}.installDriver(tc.lib)

			files := map[string]string{
				"/usr/bin/rbln-smi":                 "/usr/bin/rbln-smi",
				"/usr/bin/rbln-stat":                "/usr/bin/rbln-smi",
				"/usr/bin/rblnBandwidthLatencyTest": "/usr/local/bin/rblnBandwidthLatencyTest",
				"/etc/libibverbs.d/mlx5.driver":     "/etc/libibverbs.d/mlx5.driver",
			}
			add := func(dirs []string, file string, names ...string) {
				for _, dir := range dirs {
					for _, name := range names {
						files[dir+"/"+name] = tc.lib + "/" + file
					}
				}
			}
			own := []string{"/usr/lib", "/usr/lib64", "/usr/local/lib/rbln"}
			add(own, "librbln-ml.so.3.0.0", "librbln-ml.so", "librbln-ml.so.3", "librbln-ml.so.3.0.0")
			add(own, "librbln-ccl.so.3.0.0", "librbln-ccl.so.3", "librbln-ccl.so.3.0.0")
			fallback := append([]string{"/usr/lib", "/usr/local/lib/rbln"}, native.lib64Subdirs...)
			add(fallback, "libz.so.1.3", "libz.so.1")
			add(fallback, "libmlx5.so.1.24", "libmlx5-rdmav34.so")
			for _, name := range []string{"libibverbs.so.1", "libnl-3.so.200", "libtinfo.so.6"} {
				add(fallback, name, name)
			}
			var want []Mount
			for _, name := range slices.Sorted(maps.Keys(files)) {
				want = append(want, Mount{HostPath: path.Join(tc.realRoot, files[name]), ContainerPath: name})
			}

			got, err := NewFinder(host.dir).Find(tc.driverRoot)
			must(t, err)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("mounts (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSearchPaths(t *testing.T) {
	host := newTree(t)
	host.write("/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")
	host.write("/etc/ld.so.conf.d/rbln.conf", "# vendor\r\n/opt/rbln/lib/ # here\r\ninclude /etc/ld.so.conf\r\n")
	host.write("/etc/ld.so.conf.d/old.conf.disabled", "/opt/old\n")
	host.library("/opt/old/librbln-old.so", "librbln-old.so")
	// DT_RPATH reaches libdeep through libmid, and libdeep closes a cycle.
	host.library("/opt/rpath/libmid.so", "libmid.so")
	host.library("/opt/rpath/libdeep.so", "libdeep.so", host.at("/opt/rpath/libmid.so"))
	host.library("/opt/rpath/libmid.so", "libmid.so", host.at("/opt/rpath/libdeep.so"))
	host.library("/opt/rbln/private/libpriv.so", "libpriv.so", host.at("/opt/rpath/libmid.so"), "-Wl,--disable-new-dtags,-rpath,/opt/rpath")
	host.library("/usr/lib/libpriv.so", "libpriv.so")
	host.library("/usr/lib/libgone.so", "libgone.so")
	host.library("/opt/rbln/lib/librbln-ml.so", "librbln-ml.so", host.at("/usr/lib/libgone.so"), host.at("/usr/lib/libpriv.so"),
		"-Wl,--enable-new-dtags,-rpath,/nowhere:$ORIGIN/../private")
	must(t, os.Remove(host.at("/usr/lib/libgone.so")))

	checkProvided(t, NewFinder(host.dir), map[string]string{
		"librbln-ml.so": "/opt/rbln/lib/librbln-ml.so",
		"libpriv.so":    "/opt/rbln/private/libpriv.so",
		"libmid.so":     "/opt/rpath/libmid.so",
		"libdeep.so":    "/opt/rpath/libdeep.so",
	})
}

func TestSonameOfTwoVersions(t *testing.T) {
	host := newTree(t)
	host.library("/usr/lib/librbln-ml.so.3.9", "librbln-ml.so.3")
	host.library("/usr/lib/librbln-ml.so.3.10", "librbln-ml.so.3")
	want := map[string]string{
		"librbln-ml.so.3":    "/usr/lib/librbln-ml.so.3.10",
		"librbln-ml.so.3.9":  "/usr/lib/librbln-ml.so.3.9",
		"librbln-ml.so.3.10": "/usr/lib/librbln-ml.so.3.10",
	}
	checkProvided(t, NewFinder(host.dir), want)

	host.link("/usr/lib/librbln-ml.so.3", "librbln-ml.so.3.9")
	want["librbln-ml.so.3"] = "/usr/lib/librbln-ml.so.3.9"
	checkProvided(t, NewFinder(host.dir), want)
}

func TestUnusableFilesCostOnlyThemselves(t *testing.T) {
	host := newTree(t)
	host.library("/usr/lib/librbln-ml.so", "librbln-ml.so")
	good := host.read("/usr/lib/librbln-ml.so")
	const machineOffset = 18
	host.write("/usr/lib64/librbln-ml.so", good[:machineOffset]+"\x15\x00"+good[machineOffset+2:]) // PowerPC, and found first
	host.write("/usr/lib/librbln-cut.so", good[:len(good)/2])
	host.write("/usr/lib/librbln-ml.so.dpkg-new", good)
	host.write("/usr/lib/librbln-empty.so", "")
	host.write("/usr/lib/librbln-script.so", "INPUT(librbln-ml.so)\n")
	host.write("/usr/lib/librbln-dir.so/file", "")
	host.link("/usr/lib/librbln-dangling.so", "gone")
	host.link("/usr/lib/librbln-loop.so", "librbln-loop.so")
	host.link("/usr/bin/rbln-smi", "gone")
	must(t, syscall.Mkfifo(host.at("/usr/lib/librbln-fifo.so"), 0o644))

	checkProvided(t, NewFinder(host.dir), map[string]string{"librbln-ml.so": "/usr/lib/librbln-ml.so"})
}

func TestNoLibrary(t *testing.T) {
	host := newTree(t)
	host.library("/opt/librbln-ml.so", "librbln-ml.so")
	host.write("/usr/bin/rbln-smi", "#!/bin/sh\n")
	// A driver root's links cannot reach the host's files.
	host.link("/driver/usr/lib/librbln-ml.so", "../../../opt/librbln-ml.so")
	host.link("/driver/usr/lib/librbln-ml.so.3", "/opt/librbln-ml.so")
	for _, driverRoot := range []string{"/", "/driver", "/absent"} {
		mounts, err := NewFinder(host.dir).Find(driverRoot)
		if !errors.Is(err, errNoLibrary) || !strings.Contains(err.Error(), "below "+driverRoot+" ") || mounts != nil {
			t.Errorf("Find(%s) = %v, %v; want errNone, naming the root", driverRoot, mounts, err)
		}
	}
}

// awaitClockStep waits until files changed from now on get a later timestamp
// than all earlier ones.
func awaitClockStep(t testing.TB) {
	probe := newTree(t)
	touch := func() time.Time {
		probe.write("/probe", "x")
		info, err := os.Stat(probe.at("/probe"))
		must(t, err)
		return info.ModTime()
	}
	for first := touch(); !touch().After(first); {
		time.Sleep(time.Millisecond)
	}
}

func TestAnswerIsReusedUntilAFileChanges(t *testing.T) {
	host := newTree(t)
	host.write("/run/unrelated", "")
	const driverRoot = "/run/rbln/driver"
	driver := tree{t, host.dir + driverRoot}
	f := NewFinder(host.dir)
	f.minFileAge = 0
	before, err := f.Find(driverRoot)
	if !errors.Is(err, errNoLibrary) {
		t.Fatalf("Find with no driver: %v, want errNone", err)
	}
	awaitClockStep(t)

	for _, step := range []struct {
		name   string
		change func()
	}{
		{"install", func() { driver.installDriver("/usr/lib64") }},
		{"new library", func() { driver.library("/usr/lib64/librbln-thunk.so", "librbln-thunk.so") }},
		{"library rewritten in place", func() { driver.write("/usr/lib64/librbln-thunk.so", "") }},
		{"link on the way retargeted", func() { driver.link("/etc/alternatives/rbln-ml", "/usr/lib64/libz.so.1") }},
		{"dependency removed", func() { must(t, os.Remove(driver.at("/usr/lib64/libtinfo.so.6"))) }},
		{"dependency in a new directory", func() { driver.library("/usr/local/lib/libtinfo.so.6", "libtinfo.so.6") }},
		{"new ld.so.conf", func() {
			driver.library("/opt/librbln-new.so", "librbln-new.so")
			driver.write("/etc/ld.so.conf", "/opt\n")
		}},
		{"tool no longer executable", func() { must(t, os.Chmod(driver.at("/usr/bin/rbln-smi"), 0o644)) }},
		{"root replaced", func() {
			must(t, os.Rename(driver.dir, driver.dir+".old"))
			driver.library("/usr/lib/librbln-ml.so", "librbln-ml.so")
		}},
	} {
		step.change()
		awaitClockStep(t)
		got, err := f.Find(driverRoot)
		must(t, err)
		want, err := NewFinder(host.dir).Find(driverRoot)
		must(t, err)
		if slices.Equal(got, before) || !slices.Equal(got, want) {
			t.Fatalf("%s went unnoticed (-want +got):\n%s", step.name, cmp.Diff(want, got))
		}
		before = want

		scanned := f.last
		got[0].HostPath = "changed by the caller"
		host.write("/run/"+step.name, "")
		if again, err := f.Find(driverRoot); err != nil || f.last != scanned || !slices.Equal(again, want) {
			t.Fatalf("after %s, the answer was not reused: %v, %v", step.name, again, err)
		}
	}
	if _, err := f.Find("/"); !errors.Is(err, errNoLibrary) {
		t.Errorf("Find in another root: %v, want errNone", err)
	}
}

func TestAnswerAboutFreshFilesIsNotReused(t *testing.T) {
	host := newTree(t)
	host.library("/usr/lib/librbln-ml.so", "librbln-ml.so")
	f := NewFinder(host.dir)
	f.minFileAge = time.Hour
	_, err := f.Find("/")
	must(t, err)
	if f.last.watch.unchanged() {
		t.Error("timestamps within the clock's step were trusted")
	}
}

func BenchmarkFind(b *testing.B) {
	host := newTree(b)
	host.installDriver(ubuntuLib)
	for name, minFileAge := range map[string]time.Duration{"scan": time.Hour, "unchanged": 0} {
		b.Run(name, func(b *testing.B) {
			f := NewFinder(host.dir)
			f.minFileAge = minFileAge
			for b.Loop() {
				_, err := f.Find("/")
				must(b, err)
			}
		})
	}
}
