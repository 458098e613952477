package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// retrySupplement spaces the calls to an rbln-smi that fails, or that is the only source of health.
const retrySupplement = 5 * time.Second

// brokenAfter failures in a row, half a minute, are more than a reset or a restart explains.
const brokenAfter = 7

// supplement asks rbln-smi for what an older driver's sysfs lacks, and so also shows that it works.
// It asks once for each state of the driver, in the background: a slow answer delays no health check.
type supplement struct {
	client smi.Client

	mu      sync.Mutex
	asked   map[string]bool // the bindings that the last answer covers
	askedAt time.Time
	pending chan struct{}
	unread  bool
	// suspect says that someone else has seen rbln-smi fail.
	suspect  bool
	failures int
	report   smi.Report
	err      error
}

// get returns the latest answer, after waiting a little for a new one if a binding is new.
// A binding is any text that changes when a device, the driver or its files are replaced.
func (s *supplement) get(ctx context.Context, bindings []string, poll bool) (smi.Report, error) {
	s.mu.Lock()
	first := s.asked == nil
	var answered chan struct{}
	if (s.due(poll) || !s.covers(bindings)) && s.pending == nil {
		answered = make(chan struct{})
		s.pending = answered
		go s.ask(context.WithoutCancel(ctx), bindings)
	}
	s.mu.Unlock()
	if answered != nil {
		var patience <-chan time.Time
		if !first {
			patience = time.After(readTimeout / 2)
		}
		select {
		case <-answered:
		case <-patience:
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread = false
	report := s.report
	if s.err != nil || !s.covers(bindings) {
		// What a device is stays true, but its name may now be another's.
		report.Devices = slices.Clone(report.Devices)
		for i := range report.Devices {
			report.Devices[i].Name = ""
		}
	}
	return report, s.err
}

func (s *supplement) covers(bindings []string) bool {
	return !slices.ContainsFunc(bindings, func(binding string) bool { return !s.asked[binding] })
}

func (s *supplement) ask(ctx context.Context, bindings []string) {
	report, err := s.client.Inventory(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.askedAt, s.unread, s.err, s.suspect = map[string]bool{}, time.Now(), true, err, false
	for _, binding := range bindings {
		s.asked[binding] = true
	}
	if s.failures++; err == nil {
		s.report, s.failures = report, 0
	}
	close(s.pending)
	s.pending = nil
}

func (s *supplement) due(poll bool) bool {
	return s.suspect || (s.err != nil || poll) && time.Since(s.askedAt) >= retrySupplement
}

func (s *supplement) broken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failures >= brokenAfter
}

// stale reports whether a scan would learn something from the supplement.
func (s *supplement) stale(poll bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unread || s.pending == nil && s.due(poll)
}

// reset forgets a driver that has gone.
func (s *supplement) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.err, s.report = nil, nil, smi.Report{}
	s.unread, s.suspect, s.failures = false, false, 0
}

// fill sets the fields of device that are empty.
func fill(device *npu.Device, from npu.Device) {
	for field, value := range map[*string]string{
		&device.CardName: from.CardName, &device.Serial: from.Serial, &device.UUID: from.UUID,
		&device.Firmware: from.Firmware, &device.DriverVersion: from.DriverVersion,
		&device.LinkSpeed: from.LinkSpeed, &device.LinkWidth: from.LinkWidth,
	} {
		if *field == "" {
			*field = value
		}
	}
	if device.Memory == 0 {
		device.Memory = from.Memory
	}
}
