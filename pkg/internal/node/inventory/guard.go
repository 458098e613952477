package inventory

import (
	"sync"
	"time"
)

// readTimeout is how long a device may take over its sysfs reads before it counts as hung.
const readTimeout = time.Second

// guard keeps a device whose reads hang from holding up the others. Such a read cannot be
// cancelled and pins a thread, so a hung device is tried again only when its silence has doubled.
type guard struct {
	mu   sync.Mutex
	hung map[string]*silence
}

type silence struct{ since, retry time.Time }

// readAll calls read for every key at once, and leaves out the keys that did not answer in time.
func readAll[T any](g *guard, keys []string, read func(key string) T) map[string]T {
	type answer struct {
		key   string
		value T
	}
	answers := make(chan answer, len(keys))
	waiting := map[string]bool{}
	for _, key := range keys {
		if !g.due(key) {
			continue
		}
		waiting[key] = true
		go func() {
			value := read(key)
			g.mu.Lock()
			defer g.mu.Unlock()
			delete(g.hung, key)
			answers <- answer{key, value}
		}()
	}
	results := make(map[string]T, len(keys))
	collect := func(a answer) {
		results[a.key] = a.value
		delete(waiting, a.key)
	}
	timeout := time.NewTimer(readTimeout)
	defer timeout.Stop()
	for len(waiting) > 0 {
		select {
		case a := <-answers:
			collect(a)
		case <-timeout.C:
			g.mu.Lock()
			defer g.mu.Unlock()
			for len(answers) > 0 {
				collect(<-answers)
			}
			for key := range waiting {
				g.markHung(key)
			}
			return results
		}
	}
	return results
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
