package ledger

import (
	"maps"
	"slices"
	"sync"
)

// LostRecords are the holders whose records were damaged or deleted. Nobody knows which devices they have, so while
// there is one, every RSD group that no record has counts as held. It is safe for concurrent use.
type LostRecords struct {
	mu      sync.Mutex
	reasons map[string]error
}

// NewLostRecords takes the reason for each lost record, by ID.
func NewLostRecords(reasons map[string]error) *LostRecords { return &LostRecords{reasons: reasons} }

// IDs returns the IDs of the lost records, in order.
func (l *LostRecords) IDs() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.reasons))
}

// Has reports whether the record with this ID is lost.
func (l *LostRecords) Has(id string) bool { return slices.Contains(l.IDs(), id) }

// Reasons says why each record is lost, in the order of IDs.
func (l *LostRecords) Reasons() []error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var reasons []error
	for _, id := range slices.Sorted(maps.Keys(l.reasons)) {
		reasons = append(reasons, l.reasons[id])
	}
	return reasons
}

// MarkRecovered is for a holder that has been recorded again or has ended. It reports whether the record was lost.
func (l *LostRecords) MarkRecovered(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, wasLost := l.reasons[id]
	delete(l.reasons, id)
	return wasLost
}
