package custody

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

// files is the last list of the driver's files.
type files struct {
	mu     sync.Mutex
	finder *libs.Finder
	driver string
	readAt time.Time
	mounts []libs.Mount
}

// Libraries returns the files that a container gets, or why it could not be given them. The list is
// read anew when the driver changes, at each hand-over and at each RefreshInterval. It is shared.
func (c *Custody) Libraries(snapshot inventory.Snapshot) ([]libs.Mount, error) {
	return c.libraries(snapshot, false)
}

func (c *Custody) libraries(snapshot inventory.Snapshot, fresh bool) ([]libs.Mount, error) {
	if snapshot.Passthrough {
		return nil, nil
	}
	f := &c.files
	f.mu.Lock()
	defer f.mu.Unlock()
	driver := fmt.Sprint(snapshot.Driver, snapshot.DriverVersion)
	if !fresh && f.mounts != nil && f.driver == driver && (c.RefreshInterval == 0 || time.Since(f.readAt) < c.RefreshInterval) {
		return f.mounts, nil
	}
	var err error
	f.driver, f.readAt = driver, time.Now()
	f.mounts, err = c.findLibraries(snapshot)
	return f.mounts, err
}

func (c *Custody) findLibraries(snapshot inventory.Snapshot) ([]libs.Mount, error) {
	if snapshot.DriverError != nil {
		return nil, snapshot.DriverError
	}
	if c.VendorLibraries {
		// The toolkit's daemon writes beside our specs, and its command line to /etc/cdi.
		etc, _ := c.Root.Path("/etc/cdi")
		for _, dir := range []string{c.CDIDir, etc} {
			listed, aliases, err := cdi.VendorFiles(dir)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				listed, err = c.files.finder.Place(listed, aliases)
			}
			if err != nil {
				return nil, fmt.Errorf("with containerToolkit.enabled=false the libraries come from %s; generate it anew or delete it: %w", cdi.VendorSpec, err)
			}
			return listed, nil
		}
	}
	return c.files.finder.Find(snapshot.Driver.Root)
}
