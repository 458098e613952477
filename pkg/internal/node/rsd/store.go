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

// state says how far a group of ours has come. Its values are stored in groups.json.
type state string

const (
	// unverified means that the create command may have run, and may have caught devices other than the members.
	unverified state = "unverified"
	// live means that the group was seen with exactly its members, and that a holder has it.
	live state = "live"
	// released means that the group's holders have gone, so the group is waiting to be destroyed.
	released state = "released"
)

// groupRecord is what groups.json stores about one group that the agent made.
type groupRecord struct {
	Members npu.Set `json:"members"`
	State   state   `json:"state"`
	// Stamp identifies the device node that the group had when it was last verified.
	Stamp stamp `json:"stamp"`
}

// groupStore records which groups the agent made, so that they can be told from other people's. Its file is in
// the run directory, since groups do not outlast a boot. If the file is lost, our leftover groups count as
// foreign.
type groupStore struct {
	file string
	// mu guards records, and is held while the file is written.
	mu      sync.Mutex
	records map[int]groupRecord
}

// openGroupStore loads groups.json, and reports whether it found a readable file.
func openGroupStore(runDir string) (b *groupStore, found bool) {
	b = &groupStore{file: filepath.Join(runDir, "groups.json")}
	files, _ := os.ReadDir(runDir)
	for _, file := range files {
		if strings.HasPrefix(file.Name(), "."+filepath.Base(b.file)) {
			// A crash left this temporary file behind. It does no harm if it cannot be removed.
			_ = os.Remove(filepath.Join(runDir, file.Name()))
		}
	}
	data, err := os.ReadFile(b.file)
	found = err == nil && json.Unmarshal(data, &b.records) == nil && b.records != nil
	if !found {
		b.records = map[int]groupRecord{}
	}
	return b, found
}

func (b *groupStore) all() map[int]groupRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.records)
}

func (b *groupStore) get(id int) groupRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.records[id]
}

// find returns the ID of the live group that has these members.
func (b *groupStore) find(members npu.Set) (int, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, n := range b.records {
		if n.State == live && n.Members.Equal(members) {
			return id, true
		}
	}
	return 0, false
}

// set records a group's members and state. The record changes in memory even if the file cannot be written.
func (b *groupStore) set(id int, members npu.Set, s state) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := groupRecord{Members: members, State: s}
	previous := b.records[id]
	sameMembers := previous.Members.Equal(members)
	if sameMembers && previous.State == s {
		return nil
	}
	if sameMembers && s != unverified {
		// Only the holder has changed, so the group's device node is still the one that was verified.
		next.Stamp = previous.Stamp
	}
	if s == live {
		maps.DeleteFunc(b.records, func(_ int, n groupRecord) bool { return n.State == live && n.Members.Equal(members) })
	}
	b.records[id] = next
	return b.save()
}

// stamp records the device node with which a group was verified. Like forget, it ignores a failed save, because an
// outdated file only causes one more read of the groups.
func (b *groupStore) stamp(id int, s stamp) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n, found := b.records[id]; found && n.Stamp != s {
		n.Stamp = s
		b.records[id] = n
		_ = b.save()
	}
}

func (b *groupStore) forget(id int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, found := b.records[id]; found {
		delete(b.records, id)
		_ = b.save()
	}
}

func (b *groupStore) save() error {
	data, err := json.Marshal(b.records)
	if err == nil {
		err = host.WriteFile(b.file, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("note the node's RSD groups: %w", err)
	}
	return nil
}
