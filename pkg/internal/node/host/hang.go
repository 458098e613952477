package host

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// defaultReadTimeout is how long a device's sysfs reads may take before the device counts as hung.
	defaultReadTimeout = time.Second
	// sequentialReadTime is how long a single goroutine reads the devices one after another, before each
	// remaining device gets its own. On a healthy node, waking a thread for each costs more than the reads.
	sequentialReadTime = 10 * time.Millisecond
)

// HangDetector remembers the devices whose sysfs reads hang, so that [ReadAll] does not wait for them at every
// call. A hung read cannot be cancelled and pins a thread, so such a device is retried with exponential back-off.
// The zero value is ready for use, and it is safe for concurrent use.
type HangDetector struct {
	// Timeout is how long the reads may take. Zero means one second.
	Timeout time.Duration

	// mu guards hung, and the results of each ReadAll under way. It is never held during a read.
	mu   sync.Mutex
	hung map[string]*backoff
}

type backoff struct{ since, retryAt time.Time }

// ReadAll calls read for every key, possibly in parallel, and returns the results. It leaves out the keys that
// did not answer in time, and the keys that hung earlier and are not yet due for a retry.
func ReadAll[T any](d *HangDetector, keys []string, read func(key string) T) map[string]T {
	keys = slices.DeleteFunc(slices.Clone(keys), d.isBackingOff)
	if len(keys) == 0 {
		return nil
	}
	queue := make(chan string, len(keys))
	for _, key := range keys {
		queue <- key
	}
	close(queue)

	results := make(map[string]T, len(keys))
	unanswered := len(keys)
	done := make(chan struct{})
	work := func() {
		for key := range queue {
			value := read(key)
			d.mu.Lock()
			delete(d.hung, key)
			results[key] = value
			unanswered--
			if unanswered == 0 {
				close(done)
			}
			d.mu.Unlock()
		}
	}
	go work()
	select {
	case <-done:
		return results
	case <-time.After(sequentialReadTime):
	}
	for range len(queue) {
		go work()
	}
	select {
	case <-done:
	case <-time.After(d.timeout()):
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		if _, answered := results[key]; !answered {
			d.markHung(key)
		}
	}
	// The caller gets a copy, because a read that returns late still writes to results.
	return maps.Clone(results)
}

// AssumeHung marks a key as hung without reading it. Call it when a read of the same device under another key
// has hung, so that the next reader does not wait as well.
func (d *HangDetector) AssumeHung(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hung[key] == nil {
		d.markHung(key)
	}
}

func (d *HangDetector) timeout() time.Duration { return cmp.Or(d.Timeout, defaultReadTimeout) }

func (d *HangDetector) isBackingOff(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	b, hung := d.hung[key]
	return hung && !time.Now().After(b.retryAt)
}

// markHung puts off the next read for as long as the key has hung so far, and for at least two timeouts.
// The caller holds d.mu.
func (d *HangDetector) markHung(key string) {
	if d.hung == nil {
		d.hung = map[string]*backoff{}
	}
	if d.hung[key] == nil {
		d.hung[key] = &backoff{since: time.Now().Add(-2 * d.timeout())}
	}
	d.hung[key].retryAt = time.Now().Add(time.Since(d.hung[key].since))
}
