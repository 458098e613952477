// Package idle tells from a series of readings which held chips do no work. It does no I/O.
package idle

import (
	"time"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// Intervals is how many intervals between readings a chip must stay quiet for. That keeps a job that loads its model or pauses
// briefly from counting as idle. It also spares the API server a write for each pause.
const Intervals = 10

// hold is one holder's use of one chip. A device-plugin pod's ID is made from its chips, so only the name tells it from
// its successor.
type hold struct {
	id, namespace, name string
	chip                npu.Address
}

func holdOf(holder ledger.Record, chip npu.Address) hold {
	return hold{holder.ID, holder.Namespace, holder.Name, chip}
}

// History remembers since when each held chip has shown no work. The zero value has no readings, and a History never changes.
type History struct {
	quietSince map[hold]time.Time
	lastRead   time.Time
}

// With returns the history after one more reading. A chip without a reading starts anew, since it may have worked.
func (h History) With(now time.Time, holders []ledger.Record, readings map[npu.Address]npu.Reading) History {
	next := History{quietSince: map[hold]time.Time{}, lastRead: now}
	for _, holder := range holders {
		for _, chip := range holder.ExclusiveDevices() {
			if utilization := readings[chip].Utilization; utilization == nil || *utilization > 0 {
				continue
			}
			since, wasQuiet := h.quietSince[holdOf(holder, chip)]
			if !wasQuiet {
				since = now
			}
			next.quietSince[holdOf(holder, chip)] = since
		}
	}
	return next
}

// Since returns the chips that have been idle for the minimum under their present holders, each with its first idle reading.
func (h History) Since(holders []ledger.Record, minimum time.Duration) map[npu.Address]time.Time {
	idle := map[npu.Address]time.Time{}
	for _, holder := range holders {
		for _, chip := range holder.ExclusiveDevices() {
			if since, quiet := h.quietSince[holdOf(holder, chip)]; quiet && h.lastRead.Sub(since) >= minimum {
				idle[chip] = since
			}
		}
	}
	return idle
}
