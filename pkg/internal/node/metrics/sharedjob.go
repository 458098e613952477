package metrics

import (
	"context"
	"sync"
	"time"
)

// sharedJob shares one run of a slow job among the scrapes that come during it or shortly after, so that more
// scrapers add no load on the driver or the kubelet.
type sharedJob[T any] struct {
	// mu guards last. It is never held while the job runs.
	mu   sync.Mutex
	last *run[T]
}

type run[T any] struct {
	done  chan struct{}
	value T
	ended time.Time
}

// start begins the job unless a run is under way or ended less than maxAge ago.
func (r *sharedJob[T]) start(maxAge time.Duration, job func() T) *run[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	expired := r.last != nil && r.last.finished() && time.Since(r.last.ended) >= maxAge
	if r.last == nil || expired {
		next := &run[T]{done: make(chan struct{})}
		r.last = next
		go func() {
			defer close(next.done)
			next.value = job()
			next.ended = time.Now()
		}()
	}
	return r.last
}

// drain waits for the run under way.
func (r *sharedJob[T]) drain() {
	r.mu.Lock()
	last := r.last
	r.mu.Unlock()
	if last != nil {
		<-last.done
	}
}

func (r *run[T]) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// await returns the result, if it comes before ctx ends.
func (r *run[T]) await(ctx context.Context) (value T, ok bool) {
	select {
	case <-r.done:
	case <-ctx.Done():
	}
	if !r.finished() {
		return value, false
	}
	return r.value, true
}
