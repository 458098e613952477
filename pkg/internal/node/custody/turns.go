package custody

import (
	"context"
	"sync"
)

// turns lets one operation at a time work on a holder, while different holders go side by side.
type turns struct {
	mu    sync.Mutex
	taken map[string]chan struct{}
}

// take waits for the holder's turn. It fails for a caller that has already given up, whose call
// could otherwise undo the one that the kubelet sent after it.
func (t *turns) take(ctx context.Context, id string) (end func(), err error) {
	for ctx.Err() == nil {
		end, busy := t.try(id)
		if end != nil {
			return end, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// try takes the turn if it is free. Otherwise it returns a channel that closes when the turn ends.
func (t *turns) try(id string) (end func(), busy <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if busy, taken := t.taken[id]; taken {
		return nil, busy
	}
	if t.taken == nil {
		t.taken = map[string]chan struct{}{}
	}
	done := make(chan struct{})
	t.taken[id] = done
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.taken, id)
		close(done)
	}, nil
}
