package deviceplugin

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// The kubelet books devices by ID, so a chip that it has booked as rblnN must be listed as that and
// nothing else. Once the vendor's pod has ended, the kubelet may pass the ID on before we learn of it.
// So an alias is kept apart from the ledger, and lasts until the kubelet has it booked for nobody.

const aliasFile = "vendor-ids.json"

// alias is the chip behind one of the vendor's device IDs.
type alias struct {
	Address  npu.Address `json:"address"`
	Resource string      `json:"resource"`
}

// aliasTable is keyed by the vendor's ID. It is shared: do not change it.
type aliasTable map[string]alias

// id returns the ID under which the kubelet is told of a device.
func (t aliasTable) id(address npu.Address) string {
	for id, a := range t {
		if a.Address == address {
			return id
		}
	}
	return address.Name()
}

func (t aliasTable) with(id string, a alias) aliasTable {
	next := aliasTable{id: a}
	for other, b := range t {
		if other != id && b.Address != a.Address {
			next[other] = b
		}
	}
	return next
}

func (t aliasTable) withRecord(record ledger.Record) aliasTable {
	for _, allocated := range record.Devices {
		t = t.with(allocated.VendorName, alias{allocated.Address, allocated.Request})
	}
	return t
}

type aliases struct {
	file string

	mu    sync.Mutex
	table aliasTable
	// usedAt is when the kubelet may last have booked one without its checkpoint showing it yet.
	usedAt time.Time
	// dropped has those that the kubelet may have picked just before it got the list without them.
	dropped aliasTable
}

func openAliases(stateDir string, records []ledger.Record) *aliases {
	s := &aliases{file: filepath.Join(stateDir, aliasFile), usedAt: time.Now(), dropped: aliasTable{}}
	if data, err := os.ReadFile(s.file); err == nil {
		_ = json.Unmarshal(data, &s.table) // The ledger and the kubelet's checkpoint have them too.
	}
	for _, record := range slices.DeleteFunc(records, func(r ledger.Record) bool { return !isAdoptedPod(r) }) {
		s.table = s.table.withRecord(record)
	}
	return s
}

func (s *aliases) current() aliasTable {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table
}

func (s *aliases) store(table aliasTable) error {
	if maps.Equal(table, s.table) {
		return nil
	}
	if err := s.write(table); err != nil {
		return err
	}
	s.table = table
	return nil
}

func (s *aliases) write(table aliasTable) error {
	data, err := json.Marshal(table)
	if len(table) == 0 {
		err = host.RemoveFile(s.file)
	} else if err == nil {
		_, err = host.WriteFileIfChanged(s.file, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot record the vendor's device IDs; is the disk full? %w", err)
	}
	return nil
}

// restoreFile writes the table again if its file has been lost or damaged.
func (s *aliases) restoreFile() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.table) == 0 {
		return nil
	}
	return s.write(s.table)
}

// add lists an adopted pod's devices under the vendor's IDs.
func (s *aliases) add(record ledger.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store(s.table.withRecord(record))
}

// book notes that the kubelet is allocating these IDs. It refuses a chip that the kubelet may have
// booked under its other ID.
func (s *aliases) book(ids []string) (aliasTable, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if address, err := npu.ParseName(id); err == nil {
			if listed := s.table.id(address); listed != id {
				return nil, fmt.Errorf("%s has just been given to another pod as %s: recreate the pod", id, listed)
			}
			delete(s.dropped, s.dropped.id(address))
			continue
		}
		s.usedAt = time.Now()
		if a, late := s.dropped[id]; late && s.table[id] == (alias{}) {
			if err := s.store(s.table.with(id, a)); err != nil {
				return nil, err
			}
		}
	}
	return s.table, nil
}

// drop ends those aliases, unless the kubelet has booked any since the time.
func (s *aliases) drop(ids []string, since time.Time) error {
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
