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
func openGroupStore(runDir string) (s *groupStore, found bool) {
	s = &groupStore{file: filepath.Join(runDir, "groups.json")}
	files, _ := os.ReadDir(runDir)
	for _, file := range files {
		if strings.HasPrefix(file.Name(), "."+filepath.Base(s.file)) {
			// A crash left this temporary file behind. It does no harm if it cannot be removed.
			_ = os.Remove(filepath.Join(runDir, file.Name()))
		}
	}
	data, err := os.ReadFile(s.file)
	found = err == nil && json.Unmarshal(data, &s.records) == nil && s.records != nil
	if !found {
		s.records = map[int]groupRecord{}
	}
	return s, found
}

func (s *groupStore) all() map[int]groupRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

func (s *groupStore) get(id int) groupRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[id]
}

// find returns the ID of the live group that has these members.
func (s *groupStore) find(members npu.Set) (int, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, record := range s.records {
		if record.State == live && record.Members.Equal(members) {
			return id, true
		}
	}
	return 0, false
}

// set records a group's members and state. The record changes in memory even if the file cannot be written.
func (s *groupStore) set(id int, members npu.Set, newState state) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := groupRecord{Members: members, State: newState}
	previous := s.records[id]
	sameMembers := previous.Members.Equal(members)
	if sameMembers && previous.State == newState {
		return nil
	}
	if sameMembers && newState != unverified {
		// Only the holder has changed, so the group's device node is still the one that was verified.
		next.Stamp = previous.Stamp
	}
	if newState == live {
		// A set of members has only one live group, so a record under an earlier ID is out of date.
		maps.DeleteFunc(s.records, func(_ int, record groupRecord) bool {
			return record.State == live && record.Members.Equal(members)
		})
	}
	s.records[id] = next
	return s.save()
}

// stamp records the device node with which a group was verified. Like forget, it ignores a failed save, because an
// outdated file only causes one more read of the groups.
func (s *groupStore) stamp(id int, verified stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record, found := s.records[id]
	if found && record.Stamp != verified {
		record.Stamp = verified
		s.records[id] = record
		_ = s.save()
	}
}

func (s *groupStore) forget(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.records[id]; found {
		delete(s.records, id)
		_ = s.save()
	}
}

func (s *groupStore) save() error {
	data, err := json.Marshal(s.records)
	if err == nil {
		err = host.WriteFile(s.file, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("note the node's RSD groups: %w", err)
	}
	return nil
}
