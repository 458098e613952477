// Package libs finds the driver's libraries and tools on a node and decides
// where a container gets them, so that no hook has to run in the container.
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
var errNone = errors.New("no usable librbln-*.so library")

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
	settle   time.Duration

	mu   sync.Mutex
	last *answer
}

// answer is the outcome of one scan, and the files that it rests on.
type answer struct {
	driverRoot string
	mounts     []Mount
	err        error
	problems   []string
	watch      *watch
}

// NewFinder returns a Finder for the host that is visible at hostRoot.
func NewFinder(hostRoot string) *Finder {
	return &Finder{hostRoot: filepath.Clean(hostRoot), arch: architectures[runtime.GOARCH], settle: timestampStep}
}

func (f *Finder) settled() time.Time { return time.Now().Add(-f.settle) }

// Find returns the mounts that give a container the libraries, their
// dependencies, the libibverbs plugins and the tools, sorted by container path
// and with each container path once. driverRoot is a host path: "/" for a host
// install, or a driver container's root.
//
// Unusable files and missing dependencies are logged and left out. With no
// librbln library at all, it fails. While the files are
// unchanged, a call only stats them.
func (f *Finder) Find(driverRoot string) ([]Mount, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil || f.last.driverRoot != driverRoot || !f.last.watch.unchanged() {
		next := &answer{driverRoot: driverRoot, watch: newWatch(f.settled())}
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
