package takeover

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// The kubelet books devices by ID, so a chip that it has booked as rblnN must be listed as that and nothing else.
// Once the vendor's pod has ended, the kubelet may pass the ID on to a new pod before we learn of it. So an alias is
// kept apart from the ledger, and lasts until the kubelet has it booked for nobody.

const aliasFile = "vendor-ids.json"

// Aliases implements [deviceplugin.Adopter].
func (t *Takeover) Aliases() deviceplugin.Aliases { return t.aliases.current() }

// BookDevices implements [deviceplugin.Adopter].
func (t *Takeover) BookDevices(ids []string) (deviceplugin.Aliases, error) {
	return t.aliases.book(ids)
}

// withAlias returns a copy of the table that has this alias, and no other for the same ID or chip.
func withAlias(table deviceplugin.Aliases, id string, alias deviceplugin.Alias) deviceplugin.Aliases {
	next := deviceplugin.Aliases{id: alias}
	for otherID, other := range table {
		if otherID != id && other.Address != alias.Address {
			next[otherID] = other
		}
	}
	return next
}

func withAliasesOf(table deviceplugin.Aliases, record ledger.Record) deviceplugin.Aliases {
	for _, allocated := range record.Devices {
		table = withAlias(table, allocated.VendorName, deviceplugin.Alias{Address: allocated.Address, Resource: allocated.Request})
	}
	return table
}

// aliasStore keeps the aliases, and their file. It is safe for concurrent use.
type aliasStore struct {
	file string

	mu    sync.Mutex
	table deviceplugin.Aliases
	// usedAt is when the kubelet may last have booked an alias without its checkpoint showing it yet.
	usedAt time.Time
	// dropped has the aliases that the kubelet may have picked just before it got the list without them.
	dropped deviceplugin.Aliases
}

func openAliases(stateDir string, records []ledger.Record) *aliasStore {
	s := &aliasStore{file: filepath.Join(stateDir, aliasFile), usedAt: time.Now(), dropped: deviceplugin.Aliases{}}
	if data, err := os.ReadFile(s.file); err == nil {
		_ = json.Unmarshal(data, &s.table) // The aliases are also in the ledger and in the kubelet's checkpoint.
	}
	for _, record := range slices.DeleteFunc(records, func(r ledger.Record) bool { return !isAdoptedPod(r) }) {
		s.table = withAliasesOf(s.table, record)
	}
	return s
}

func (s *aliasStore) current() deviceplugin.Aliases {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table
}

func (s *aliasStore) store(table deviceplugin.Aliases) error {
	if maps.Equal(table, s.table) {
		return nil
	}
	if err := s.write(table); err != nil {
		return err
	}
	s.table = table
	return nil
}

func (s *aliasStore) write(table deviceplugin.Aliases) error {
	data, err := json.Marshal(table)
	if err != nil {
		return err
	}
	if len(table) == 0 {
		err = host.RemoveFile(s.file)
	} else {
		_, err = host.WriteFileIfChanged(s.file, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot record the vendor's device IDs; is the disk full? %w", err)
	}
	return nil
}

// restoreFile writes the table again if its file has been lost or damaged.
func (s *aliasStore) restoreFile() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.table) == 0 {
		return nil
	}
	return s.write(s.table)
}

// add lists an adopted pod's devices under the vendor's IDs.
func (s *aliasStore) add(record ledger.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store(withAliasesOf(s.table, record))
}

// book notes that the kubelet is allocating these IDs. It refuses a chip that the kubelet may have
// booked under its other ID.
func (s *aliasStore) book(ids []string) (deviceplugin.Aliases, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if address, err := npu.ParseName(id); err == nil {
			if listed := s.table.ID(address); listed != id {
				return nil, fmt.Errorf("%s has just been given to another pod as %s: recreate the pod", id, listed)
			}
			delete(s.dropped, s.dropped.ID(address))
			continue
		}
		s.usedAt = time.Now()
		if a, late := s.dropped[id]; late && s.table[id] == (deviceplugin.Alias{}) {
			if err := s.store(withAlias(s.table, id, a)); err != nil {
				return nil, err
			}
		}
	}
	return s.table, nil
}

// drop ends the aliases with these IDs, unless the kubelet has booked any alias since the given time.
func (s *aliasStore) drop(ids []string, since time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usedAt.After(since) {
		return nil
	}
	table := maps.Clone(s.table)
	for _, id := range ids {
		s.dropped[id] = table[id]
		delete(table, id)
	}
	return s.store(table)
}
