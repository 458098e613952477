package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"rbln-npu-operator/pkg/internal/node/host"
)

// A tombstone is an empty file in the run directory. It says that a record has been deleted although its
// durable copy is still there, so that the next agent does not load that copy. A reboot removes the tombstone,
// and the record then returns until the agent finds that its holder has gone.

func (l *Ledger) loadTombstones() error {
	files, err := os.ReadDir(l.tombstoneDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if idPattern.MatchString(file.Name()) {
			l.tombstones[file.Name()] = true
		}
	}
	return err
}

func (l *Ledger) writeTombstone(id string) error {
	if err := os.MkdirAll(l.tombstoneDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.tombstoneDir, id), nil, 0o600)
}

// finishDeletes removes the durable copies that Delete had to leave. The caller holds l.filesMu exclusively.
func (l *Ledger) finishDeletes() error {
	var errs []error
	for _, id := range slices.Sorted(maps.Keys(l.tombstones)) {
		// A holder that has been recorded again has overwritten the copy.
		if _, recorded := l.entries[id]; !recorded {
			if err := l.removeDurable(id); err != nil {
				errs = append(errs, fmt.Errorf("delete the ledger record %s: %w", id, err), l.writeTombstone(id))
				continue
			}
		}
		if err := host.RemoveFile(filepath.Join(l.tombstoneDir, id)); err != nil {
			errs = append(errs, err)
			continue
		}
		delete(l.tombstones, id)
	}
	return errors.Join(errs...)
}

func (l *Ledger) removeDurable(id string) error {
	file := filepath.Join(l.durableDir, id+extension)
	// A read-only file system also refuses to remove a file that does not exist.
	_, err := os.Lstat(file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	return syncDir(l.durableDir)
}
