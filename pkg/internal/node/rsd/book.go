package rsd

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

type state string

const (
	// unverified: the command may have run, and may have caught other devices than the members.
	unverified state = "unverified"
	// live: the group was seen with exactly its members, and a holder has it.
	live state = "live"
	// released: its holders have gone.
	released state = "released"
)

type note struct {
	Members npu.Set `json:"members"`
	State   state   `json:"state"`
	// Stamp identifies the device node that the group had when it was last verified.
	Stamp stamp `json:"stamp"`
}

// book tells our groups from other people's. It lives in the run directory, since groups do not
// outlast a boot. Losing it costs nothing but tidiness: our leftovers then count as foreign.
type book struct {
	file  string
	mu    sync.Mutex
	notes map[int]note
}

func openBook(runDir string) (b *book, found bool) {
	b = &book{file: filepath.Join(runDir, "groups.json")}
	files, _ := os.ReadDir(runDir)
	for _, file := range files {
		if strings.HasPrefix(file.Name(), "."+filepath.Base(b.file)) {
			_ = os.Remove(filepath.Join(runDir, file.Name())) // a write that a crash cut short; harmless if it stays
		}
	}
	data, err := os.ReadFile(b.file)
	if found = err == nil && json.Unmarshal(data, &b.notes) == nil && b.notes != nil; !found {
		b.notes = map[int]note{}
	}
	return b, found
}

func (b *book) all() map[int]note {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.notes)
}

func (b *book) get(id int) note {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.notes[id]
}

// find returns the ID of the live group that has these members.
func (b *book) find(members npu.Set) (int, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, n := range b.notes {
		if n.State == live && n.Members.Equal(members) {
			return id, true
		}
	}
	return 0, false
}

func (b *book) set(id int, members npu.Set, s state) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := note{Members: members, State: s}
	if n := b.notes[id]; n.Members.Equal(members) && n.State == s {
		return nil
	} else if n.Members.Equal(members) && s != unverified {
		next.Stamp = n.Stamp // it is the same group, whoever has it
	}
	if s == live {
		maps.DeleteFunc(b.notes, func(_ int, n note) bool { return n.State == live && n.Members.Equal(members) })
	}
	b.notes[id] = next
	return b.save()
}

// stamp and forget ignore a failed save: an outdated file only causes one more read of the groups.
func (b *book) stamp(id int, s stamp) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n, found := b.notes[id]; found && n.Stamp != s {
		n.Stamp = s
		b.notes[id] = n
		_ = b.save()
	}
}

func (b *book) forget(id int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, found := b.notes[id]; found {
		delete(b.notes, id)
		_ = b.save()
	}
}

func (b *book) save() error {
	data, err := json.Marshal(b.notes)
	if err == nil {
		err = host.WriteFile(b.file, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("note the node's RSD groups: %w", err)
	}
	return nil
}
