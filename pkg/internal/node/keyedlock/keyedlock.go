// Package keyedlock has a lock for each key, whose waiters can give up.
package keyedlock

import (
	"context"
	"sync"
)

// Locks lets one operation at a time work on a key, while different keys go side by side.
// The zero value is ready for use.
type Locks struct {
	mu    sync.Mutex
	taken map[string]chan struct{}
}

// Lock waits for the key's lock. It fails for a caller that has already given up, whose call
// could otherwise undo the one that the kubelet sent after it.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	for ctx.Err() == nil {
		unlock, released := l.try(key)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// TryLock returns nil if another caller has the key's lock.
func (l *Locks) TryLock(key string) (unlock func()) {
	unlock, _ = l.try(key)
	return unlock
}

// try takes the lock if it is free. Otherwise it returns a channel that closes when the lock is released.
func (l *Locks) try(key string) (unlock func(), released <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, taken := l.taken[key]; taken {
		return nil, released
	}
	if l.taken == nil {
		l.taken = map[string]chan struct{}{}
	}
	done := make(chan struct{})
	l.taken[key] = done
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.taken, key)
		close(done)
	}, nil
}
