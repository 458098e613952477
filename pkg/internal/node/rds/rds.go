// Package rds decides which containers get a node's drives for Rebellions Direct Storage, with which an NPU reads and
// writes an NVMe drive. A drive is raw, so whoever gets it can read all that earlier users have left there.
package rds

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// ownerFile has the namespace that has used the drives first.
const ownerFile = "rds-owner"

var driveName = regexp.MustCompile(`^rblnfs[0-9]+$`)

// Drives are a node's drives. They are safe for concurrent use.
type Drives struct {
	Root     host.Root
	StateDir string
	// AreBound reports whether the node's driver pod binds drives. Any other /dev/rblnfsN is not ours to hand out.
	AreBound func() bool
	// Namespaces share the drives, and "*" means all. If there are none, the drives stay with the first namespace that gets them.
	Namespaces []string

	mu sync.Mutex
}

// List returns the drives' device nodes.
func (d *Drives) List() (nodes []npu.DeviceNode) {
	if !d.AreBound() {
		return nil
	}
	names, _ := d.Root.List("/dev") // Without /dev the node has no NPU either.
	for _, name := range names {
		if !driveName.MatchString(name) {
			continue
		}
		if node, err := d.Root.DeviceNode("/dev/" + name); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// Grant returns nil if a namespace's containers may have the drives, and may make it their owner. The error is for the
// pod's owner, and so does not name another namespace.
func (d *Drives) Grant(namespace string) error {
	isListed := slices.Contains(d.Namespaces, "*") || slices.Contains(d.Namespaces, namespace)
	switch {
	case namespace == "" && isListed:
		return nil
	case namespace == "":
		return errors.New("the pod's namespace is not known")
	case len(d.Namespaces) > 0 && !isListed:
		return errors.New("rds.namespaces does not list its namespace")
	}
	// A listed namespace is recorded too, or its data would go to whoever came first once the list was emptied.
	owner, err := d.firstUser(namespace)
	if err != nil {
		return fmt.Errorf("their owner cannot be recorded: %w", err)
	}
	if !isListed && owner != namespace {
		return errors.New("another namespace has used them first, and only rds.namespaces lets namespaces share them")
	}
	return nil
}

// firstUser returns the recorded namespace, and records this one if there is none.
func (d *Drives) firstUser(namespace string) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	file := filepath.Join(d.StateDir, ownerFile)
	owner, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return namespace, host.WriteFile(file, []byte(namespace), 0o600)
	}
	return string(owner), err
}
