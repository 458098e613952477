// Package wake drives the agent's loops, each of which recomputes everything when it is woken.
package wake

import (
	"context"
	"time"
)

// Signal wakes one loop. Sends never block, and several before the loop's next turn count as one.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send wakes the loop.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Loop calls step at once, after each signal and at least at each interval, until ctx ends.
func (s Signal) Loop(ctx context.Context, interval time.Duration, step func(context.Context)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		step(ctx)
		select {
		case <-ctx.Done():
		case <-s:
		case <-ticker.C:
		}
	}
}
