package inventory

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// readTimeout is how long a device may take over its sysfs reads before it counts as hung.
const readTimeout = time.Second

// soloTime is how long one goroutine reads the devices in turn, before each that is left gets its own.
// Waking threads for them all costs more than the reads of a healthy node.
const soloTime = 10 * time.Millisecond

// guard keeps a device whose reads hang from holding up the others. Such a read cannot be
// cancelled and pins a thread, so a hung device is tried again only when its silence has doubled.
type guard struct {
	mu   sync.Mutex
	hung map[string]*silence
}

type silence struct{ since, retry time.Time }

// readAll calls read for every key, and leaves out the keys that did not answer in time.
func readAll[T any](g *guard, keys []string, read func(key string) T) map[string]T {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !g.due(key) })
	if len(keys) == 0 {
		return nil
	}
	queue, done := make(chan string, len(keys)), make(chan struct{})
	for _, key := range keys {
		queue <- key
	}
	close(queue)
	results, unanswered := make(map[string]T, len(keys)), len(keys) // guarded by g.mu
	work := func() {
		for key := range queue {
			value := read(key)
			g.mu.Lock()
			delete(g.hung, key)
			results[key] = value
			if unanswered--; unanswered == 0 {
				close(done)
			}
			g.mu.Unlock()
		}
	}
	go work()
	select {
	case <-done:
		return results
	case <-time.After(soloTime):
	}
	for range len(queue) {
		go work()
	}
	select {
	case <-done:
	case <-time.After(readTimeout):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range keys {
		if _, answered := results[key]; !answered {
			g.markHung(key)
		}
	}
	return maps.Clone(results) // a late answer still lands in the original
}

func (g *guard) due(key string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	silent, hung := g.hung[key]
	return !hung || time.Now().After(silent.retry)
}

// assumeHung spares the next reader of key the wait for a device that another read has found hung.
func (g *guard) assumeHung(key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.hung[key] == nil {
		g.markHung(key)
	}
}

func (g *guard) markHung(key string) {
	if g.hung == nil {
		g.hung = map[string]*silence{}
	}
	if g.hung[key] == nil {
		g.hung[key] = &silence{since: time.Now().Add(-2 * readTimeout)}
	}
	g.hung[key].retry = time.Now().Add(time.Since(g.hung[key].since))
}
