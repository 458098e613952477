package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/smi"
)

const (
	// smiRetryInterval spaces the calls to an rbln-smi that fails, or that is the only source of health.
	smiRetryInterval = 5 * time.Second
	// smiBrokenAfter is the number of failures in a row that make rbln-smi count as broken. They take half a
	// minute, which is more than a reset or a restart explains.
	smiBrokenAfter = 7
	// smiRefreshWait is how long a scan waits for rbln-smi when it has an earlier answer to fall back on.
	smiRefreshWait = 500 * time.Millisecond
)

// smiCache holds the last answer of rbln-smi, which supplies what an older driver's sysfs lacks and also shows
// that rbln-smi works. It asks once for each state of the driver. The call runs in the background, so that a
// slow answer delays no health check.
type smiCache struct {
	client smi.Client

	// mu guards the fields below. It is never held while rbln-smi runs.
	mu sync.Mutex
	// asked has the bindings that the last answer covers.
	asked   map[string]bool
	askedAt time.Time
	// pending is closed when the call under way returns. It is nil while no call is under way.
	pending chan struct{}
	// unread says that an answer has arrived and no scan has used it yet.
	unread bool
	// suspect says that another part of the agent has seen rbln-smi fail.
	suspect  bool
	failures int
	report   smi.Report
	err      error
}

// get returns the latest answer, after waiting a little for a new one if a binding is new.
// A binding is any text that changes when a device, the driver or its files are replaced.
func (s *smiCache) get(ctx context.Context, bindings []string, healthFromSMI bool) (smi.Report, error) {
	s.mu.Lock()
	first := s.asked == nil
	var answered chan struct{}
	needsAnswer := s.due(healthFromSMI) || !s.covers(bindings)
	if needsAnswer && s.pending == nil {
		answered = make(chan struct{})
		s.pending = answered
		go s.ask(context.WithoutCancel(ctx), bindings)
	}
	s.mu.Unlock()
	if answered != nil {
		// The first call has no earlier answer to fall back on, so it waits until rbln-smi returns.
		var timeout <-chan time.Time
		if !first {
			timeout = time.After(smiRefreshWait)
		}
		select {
		case <-answered:
		case <-timeout:
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread = false
	report := s.report
	if s.err != nil || !s.covers(bindings) {
		// An old answer still has the right serial and memory for an address, but the name may have moved.
		report.Devices = slices.Clone(report.Devices)
		for i := range report.Devices {
			report.Devices[i].Name = ""
		}
	}
	return report, s.err
}

func (s *smiCache) covers(bindings []string) bool {
	return !slices.ContainsFunc(bindings, func(binding string) bool { return !s.asked[binding] })
}

func (s *smiCache) ask(ctx context.Context, bindings []string) {
	report, err := s.client.Inventory(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.askedAt, s.err = map[string]bool{}, time.Now(), err
	s.unread, s.suspect = true, false
	for _, binding := range bindings {
		s.asked[binding] = true
	}
	if err != nil {
		s.failures++
	} else {
		s.report, s.failures = report, 0
	}
	close(s.pending)
	s.pending = nil
}

// due reports whether rbln-smi should run again although no binding has changed. The caller holds s.mu.
func (s *smiCache) due(healthFromSMI bool) bool {
	if s.suspect {
		return true
	}
	repeats := s.err != nil || healthFromSMI
	return repeats && time.Since(s.askedAt) >= smiRetryInterval
}

func (s *smiCache) broken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failures >= smiBrokenAfter
}

// stale reports whether a scan would get a new answer from rbln-smi.
func (s *smiCache) stale(healthFromSMI bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	shouldAsk := s.pending == nil && s.due(healthFromSMI)
	return s.unread || shouldAsk
}

// reset drops the cached answer, because the driver that gave it has gone or may not be asked.
func (s *smiCache) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.err, s.report = nil, nil, smi.Report{}
	s.unread, s.suspect, s.failures = false, false, 0
}
