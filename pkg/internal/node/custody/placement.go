package custody

import (
	"slices"
	"time"

	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// placement is the device numbers that a holder's containers were last given. A running container's
// cannot be changed, so when a repair finds others, all that is left is to say so.
type placement struct {
	numbers []npu.Node
	moves   int
	since   time.Time
}

func (c *Custody) notePlacement(record ledger.Record, groupNodes []npu.Node, snapshot inventory.Snapshot) {
	numbers := append(deviceNodes(snapshot, record.Seen()), groupNodes...)
	for i := range numbers {
		numbers[i].Path = ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, known := c.placements[record.ID]
	if known && !slices.Equal(p.numbers, numbers) {
		p.moves++
	}
	if !known {
		p.since = time.Now()
	}
	p.numbers = numbers
	c.placements[record.ID] = p
}

func (c *Custody) forgetPlacement(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.placements, id)
}

// startPatience is how many times Patience a container may take from its hand-over to its first process.
const startPatience = 24

// IsRecent reports whether the holder's container may be starting, and so not be a process yet.
func (c *Custody) IsRecent(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.placements[id].since) < startPatience*c.Patience
}

// Moves counts the times that a holder's device numbers have changed since its last hand-over.
func (c *Custody) Moves(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.placements[id].moves
}
