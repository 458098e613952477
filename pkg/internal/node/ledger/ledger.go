// Package ledger owns the records of who holds each device of a node, one small file for each holder.
//
// Every record is kept twice. The durable copy, in the state directory, survives a reboot. The backup copy, in the
// run directory, lasts as long as the containers that it protects, and replaces a durable copy that was damaged or
// deleted while the agent was down.
package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"rbln-npu-operator/pkg/internal/node/host"
)

const extension = ".json"

// Ledger is the only writer of a node's records. Callers must not change one ID from two
// goroutines at once; otherwise it is safe for concurrent use.
type Ledger struct {
	durableDir, backupDir string
	tombstoneDir          string
	// lock is the state directory, which stays flocked until Close so that only one agent runs on the node.
	lock *os.File

	// filesMu is held during disk I/O: shared to change one record's files, and exclusively to go over them all. It
	// is taken before mu.
	filesMu sync.RWMutex
	// mu guards the maps below, and is never held during I/O.
	mu      sync.Mutex
	entries map[string]entry
	damaged map[string]error
	// tombstones has the IDs of the deleted records whose durable copies could not be removed.
	tombstones map[string]bool
}

type entry struct {
	record Record
	// data is the record as it was read, so that a later release's fields survive a repair.
	data []byte
}

// Open reads the ledger. A record that cannot be read does not fail it: see [Ledger.Damaged].
func Open(stateDir, runDir string) (*Ledger, error) {
	l := &Ledger{
		durableDir: filepath.Join(stateDir, "ledger"), backupDir: filepath.Join(runDir, "ledger"),
		entries: map[string]entry{}, damaged: map[string]error{},
		tombstoneDir: filepath.Join(runDir, "ledger-deleted"), tombstones: map[string]bool{},
	}
	var err error
	l.lock, err = os.Open(stateDir)
	if err != nil {
		return nil, fmt.Errorf("open the state directory (STATE_DIR): %w", err)
	}
	if err := syscall.Flock(int(l.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		l.lock.Close()
		return nil, fmt.Errorf("another agent is using %s; only one may run on a node: %w", stateDir, err)
	}
	if err := errors.Join(l.loadTombstones(), l.load(l.durableDir), l.load(l.backupDir)); err != nil {
		l.lock.Close()
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	return l, nil
}

// IsEmpty reports whether the run directory has no records, so that no holder of this boot is left. It is for
// processes other than the agent, which cannot open the ledger.
func IsEmpty(runDir string) bool {
	records, err := filepath.Glob(filepath.Join(runDir, "ledger", "*"+extension))
	return err == nil && len(records) == 0
}

// Close lets another agent open the ledger.
func (l *Ledger) Close() error {
	// Closing alone is not enough: a child process has a copy of the descriptor until it has started its program.
	return errors.Join(syscall.Flock(int(l.lock.Fd()), syscall.LOCK_UN), l.lock.Close())
}

func (l *Ledger) load(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if strings.HasPrefix(file.Name(), ".") {
			// A crash left this temporary file behind. It does no harm if it cannot be removed.
			_ = os.Remove(path)
			continue
		}
		id, isRecord := strings.CutSuffix(file.Name(), extension)
		_, loaded := l.entries[id]
		if loaded || !isRecord || !idPattern.MatchString(id) {
			continue
		}
		if dir == l.durableDir && l.tombstones[id] {
			// This copy belongs to a deleted record. A holder that was recorded again is loaded from its backup
			// copy.
			continue
		}
		var record Record
		data, err := os.ReadFile(path)
		if err == nil {
			record, err = decode(id, data)
		}
		if err != nil {
			l.damaged[id] = fmt.Errorf("ledger record %s cannot be read: %w", path, err)
			continue
		}
		delete(l.damaged, id)
		l.entries[id] = entry{record, data}
	}
	return nil
}

// Records returns the readable records, sorted by ID. They are shared: do not change them.
func (l *Ledger) Records() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records()
}

func (l *Ledger) records() []Record {
	records := make([]Record, 0, len(l.entries))
	for _, id := range slices.Sorted(maps.Keys(l.entries)) {
		records = append(records, l.entries[id].record)
	}
	return records
}

// Get finds a record.
func (l *Ledger) Get(id string) (Record, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, found := l.entries[id]
	return e.record, found
}

// Damaged returns the IDs of the records with no readable copy, each with the reason.
func (l *Ledger) Damaged() map[string]error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.damaged)
}

// Put stores a record durably, unless that would give a device or a group two holders.
func (l *Ledger) Put(record Record) error { return l.put(record, nil) }

func (l *Ledger) put(record Record, batch []Record) error {
	data, err := encode(record)
	if err != nil {
		return fmt.Errorf("record %s: %w", record, err)
	}
	l.filesMu.RLock()
	defer l.filesMu.RUnlock()

	// The devices are reserved in memory first, so that different records can be written to disk in parallel.
	l.mu.Lock()
	if err := l.checkPut(record, batch); err != nil {
		l.mu.Unlock()
		return err
	}
	before, existed := l.entries[record.ID]
	l.entries[record.ID] = entry{record, data}
	l.mu.Unlock()

	err = write(l.durableDir, record.ID, data)
	if err == nil {
		// A failure to write the backup copy is not fatal, because RestoreFiles retries and reports it.
		_ = write(l.backupDir, record.ID, data)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		delete(l.damaged, record.ID)
		return nil
	case existed:
		l.entries[record.ID] = before
	default:
		delete(l.entries, record.ID)
	}
	return fmt.Errorf("cannot record %s in the node's ledger; is the disk full? %w", record, err)
}

// Delete removes a record, readable or not. An unknown ID is no error. Nor is a state directory that cannot
// be written, since that must not keep a pod from terminating: [Ledger.RestoreFiles] finishes the job later.
func (l *Ledger) Delete(id string) error {
	if !idPattern.MatchString(id) {
		return nil
	}
	l.filesMu.RLock()
	defer l.filesMu.RUnlock()
	if err := os.RemoveAll(filepath.Join(l.backupDir, id+extension)); err != nil {
		return fmt.Errorf("delete ledger record: %w", err)
	}
	copyStays := l.removeDurable(id) != nil
	if copyStays {
		_ = l.writeTombstone(id) // RestoreFiles retries and reports both failures.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if copyStays {
		l.tombstones[id] = true
	}
	delete(l.entries, id)
	delete(l.damaged, id)
	return nil
}

// RestoreFiles rewrites each copy that is missing or differs from the record, and returns the IDs whose
// durable copy it restored. It also removes the copies that [Ledger.Delete] had to leave.
func (l *Ledger) RestoreFiles() ([]string, error) {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	var restored []string
	errs := []error{l.finishDeletes()}
	// Every writer of entries holds filesMu, so the map can be read here without mu.
	for id, e := range l.entries {
		for _, dir := range []string{l.durableDir, l.backupDir} {
			if host.HasContent(filepath.Join(dir, id+extension), e.data) {
				continue
			}
			if err := write(dir, id, e.data); err != nil {
				errs = append(errs, fmt.Errorf("restore the ledger record of %s: %w", e.record, err))
			} else if dir == l.durableDir {
				restored = append(restored, id)
			}
		}
	}
	return restored, errors.Join(errs...)
}

func write(dir, id string, data []byte) error {
	if err := os.Mkdir(dir, 0o700); err == nil {
		if err := syncDir(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	if err := host.WriteFile(filepath.Join(dir, id+extension), data, 0o600); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
