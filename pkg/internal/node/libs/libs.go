// Package libs owns the choice of which driver libraries and tools a container gets, and at which paths. The files
// are placed where the loader already looks, so no hook has to run in the container.
package libs

import (
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"
)

// errNone means that the driver root holds no usable librbln library.
var errNoLibrary = errors.New("no usable librbln-*.so library")

// Mount is a read-only bind mount of one file.
type Mount struct {
	// HostPath is the real file, as the host's container runtime sees it.
	HostPath string
	// ContainerPath is where the file appears in the container.
	ContainerPath string
}

// timestampStep is the coarsest step of a file system's clock. A file that
// changed more recently than this can change again and keep its timestamp.
const timestampStep = 2 * time.Second

// Finder works out the mounts for a driver root. It is safe for concurrent
// use and keeps no file open between calls.
type Finder struct {
	hostRoot string
	arch     architecture
	// minFileAge is how old a file's timestamp must be before it can show that the file is unchanged.
	minFileAge time.Duration

	// mu guards last. It is held while a scan reads the driver's files, so concurrent callers share one scan.
	mu   sync.Mutex
	last *scanResult
}

// scanResult is the outcome of one scan, with the watch that tells when the outcome is out of date.
type scanResult struct {
	driverRoot string
	mounts     []Mount
	err        error
	problems   []string
	watch      *watch
}

// NewFinder returns a Finder for the host that is visible at hostRoot.
func NewFinder(hostRoot string) *Finder {
	return &Finder{hostRoot: filepath.Clean(hostRoot), arch: architectures[runtime.GOARCH], minFileAge: timestampStep}
}

func (f *Finder) trustedUntil() time.Time { return time.Now().Add(-f.minFileAge) }

// Find returns the mounts that give a container the libraries, their dependencies, the libibverbs plugins and the
// tools. The mounts are sorted by container path, and no path appears twice. driverRoot is a host path: "/" for a
// host install, or a driver container's root.
//
// Unusable files and missing dependencies are logged and left out. Find fails if there is no librbln library at
// all. While the files are unchanged, a call only stats them.
func (f *Finder) Find(driverRoot string) ([]Mount, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil || f.last.driverRoot != driverRoot || !f.last.watch.unchanged() {
		next := &scanResult{driverRoot: driverRoot, watch: newWatch(f.trustedUntil())}
		next.mounts, next.problems, next.err = find(f.hostRoot, driverRoot, f.arch, next.watch)
		for _, problem := range next.problems {
			if f.last == nil || !slices.Contains(f.last.problems, problem) {
				slog.Warn("Containers will lack a driver file", "driverRoot", driverRoot, "reason", problem)
			}
		}
		f.last = next
	}
	return slices.Clone(f.last.mounts), f.last.err
}

// Problems says which files the last Find left out, and why.
func (f *Finder) Problems() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil {
		return nil
	}
	return slices.Clone(f.last.problems)
}
