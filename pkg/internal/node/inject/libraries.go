package inject

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/libs"
)

// libraryList is the last list of the driver's files.
type libraryList struct {
	mu     sync.Mutex
	finder *libs.Finder
	driver string
	readAt time.Time
	mounts []libs.Mount
}

// Libraries returns the files that a container gets, or why it could not be given them. The list is
// read anew when the driver changes, at each prepare and at each RefreshInterval. It is shared.
func (in *Injector) Libraries(snapshot inventory.Snapshot) ([]libs.Mount, error) {
	return in.listLibraries(snapshot, false)
}

// LibraryPaths returns where a container has those files. It returns none if they cannot be listed, which fails Inject too.
func (in *Injector) LibraryPaths(snapshot inventory.Snapshot) (paths []string) {
	mounts, _ := in.Libraries(snapshot)
	for _, mount := range mounts {
		paths = append(paths, mount.ContainerPath)
	}
	return paths
}

// RefreshLibraries reads the list anew, and says why a container could not be given the files.
func (in *Injector) RefreshLibraries(snapshot inventory.Snapshot) error {
	_, err := in.listLibraries(snapshot, true)
	return err
}

func (in *Injector) listLibraries(snapshot inventory.Snapshot, fresh bool) ([]libs.Mount, error) {
	if snapshot.Passthrough {
		return nil, nil
	}
	f := &in.libraries
	f.mu.Lock()
	defer f.mu.Unlock()
	driver := fmt.Sprint(snapshot.Driver, snapshot.DriverVersion)
	expired := in.RefreshInterval != 0 && time.Since(f.readAt) >= in.RefreshInterval
	if !fresh && !expired && f.mounts != nil && f.driver == driver {
		return f.mounts, nil
	}
	var err error
	f.driver, f.readAt = driver, time.Now()
	f.mounts, err = in.findLibraries(snapshot)
	return f.mounts, err
}

func (in *Injector) findLibraries(snapshot inventory.Snapshot) ([]libs.Mount, error) {
	if snapshot.DriverError != nil {
		return nil, snapshot.DriverError
	}
	if in.VendorLibraries {
		// The toolkit's daemon writes beside our specs, and its command line to /etc/cdi.
		etc, _ := in.Root.Path("/etc/cdi")
		for _, dir := range []string{in.CDIDir, etc} {
			listed, aliases, err := cdi.VendorFiles(dir)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				listed, err = in.libraries.finder.Place(listed, aliases)
			}
			if err != nil {
				return nil, fmt.Errorf("with containerToolkit.enabled=false the libraries come from %s; generate it anew or delete it: %w", cdi.VendorSpec, err)
			}
			return listed, nil
		}
	}
	return in.libraries.finder.Find(snapshot.Driver.Root)
}
