package prepare

import (
	"context"
	"errors"
	"slices"
	"sync"

	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
)

var errPaused = errors.New("the node's driver is being replaced; the pod will start once the new one is up")

// Gate owns the node's mode: it serves containers, serves virtual machines, or is paused. Every prepare enters the
// gate, so the mode never changes under one. It is safe for concurrent use.
type Gate struct {
	ledger    *ledger.Ledger
	inventory *inventory.Inventory
	changed   func()

	mu     sync.Mutex
	paused bool
	forVMs bool
	// inFlight counts the prepares that have entered and not left.
	inFlight int
	// interrupt ends the observation under way, if there is one.
	interrupt context.CancelFunc
}

// enter counts a prepare, unless the gate is paused or serves the other workload.
func (g *Gate) enter(record ledger.Record) (leave func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.paused {
		return nil, errPaused
	}
	if err := record.CheckWorkload(g.forVMs); err != nil {
		return nil, err
	}
	g.inFlight++
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.inFlight--
	}, nil
}

// SetWorkload admits only virtual machines, or only containers, once commit has succeeded. It refuses while
// the other workload has a holder, or a prepare is in flight.
func (g *Gate) SetWorkload(forVMs bool, commit func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	isOtherWorkload := func(record ledger.Record) bool { return record.Passthrough != forVMs }
	if g.inFlight > 0 || slices.ContainsFunc(g.ledger.Records(), isOtherWorkload) {
		return errors.New("waiting for a pod that has just been given an NPU")
	}
	if err := commit(); err != nil {
		return err
	}
	g.forVMs = forVMs
	g.inventory.SetPassthrough(forVMs)
	return nil
}

// Pause stops all prepares and all use of rbln-smi, so that the module can be unloaded. It reports whether the gate
// is paused. It does nothing while there is a holder or a prepare is in flight. During an observation it only ends
// that observation, and Config.Changed tells the caller when to try again.
func (g *Gate) Pause() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inFlight > 0 || len(g.ledger.Records()) > 0 {
		return g.paused
	}
	if g.interrupt != nil {
		g.interrupt()
		return g.paused
	}
	g.paused = true
	g.inventory.PauseSMI(true)
	return true
}

// Resume undoes Pause, and reports whether the gate was paused.
func (g *Gate) Resume() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	wasPaused := g.paused
	g.paused = false
	g.inventory.PauseSMI(false)
	return wasPaused
}

func (g *Gate) isPaused() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.paused
}

// Observe lets one caller at a time read the driver's sensors, while the node serves containers. The caller must stop
// when the returned context ends, and call done. Prepares do not wait for an observation.
func (g *Gate) Observe(ctx context.Context) (_ context.Context, done func(), allowed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.paused || g.forVMs || g.interrupt != nil {
		return ctx, nil, false
	}
	ctx, cancel := context.WithCancel(ctx)
	g.interrupt = cancel
	return ctx, func() {
		g.mu.Lock()
		g.interrupt = nil
		g.mu.Unlock()
		if ctx.Err() != nil {
			g.changed()
		}
		cancel()
	}, true
}
