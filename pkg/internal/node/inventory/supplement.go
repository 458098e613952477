package inventory

import (
	"context"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// retrySupplement spaces the calls to an rbln-smi that fails, or that is the only source of health.
const retrySupplement = 5 * time.Second

// supplement asks rbln-smi for what an older driver's sysfs lacks, and so also shows that it works.
// It asks once for each state of the driver, in the background: a slow answer delays no health check.
type supplement struct {
	client smi.Client

	mu      sync.Mutex
	asked   map[string]bool // the bindings that the last answer covers
	askedAt time.Time
	pending chan struct{}
	unread  bool
	report  smi.Report
	err     error
}

// get returns the latest answer, after waiting a little for a new one if a binding is new.
// A binding is any text that changes when a device, the driver or its files are replaced.
func (s *supplement) get(ctx context.Context, bindings []string, poll bool) (smi.Report, error) {
	s.mu.Lock()
	first := s.asked == nil
	due := (s.err != nil || poll) && time.Since(s.askedAt) >= retrySupplement
	for _, binding := range bindings {
		due = due || !s.asked[binding]
	}
	var answered chan struct{}
	if due && s.pending == nil {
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
	return s.report, s.err
}

func (s *supplement) ask(ctx context.Context, bindings []string) {
	report, err := s.client.Inventory(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.askedAt, s.unread = map[string]bool{}, time.Now(), true
	for _, binding := range bindings {
		s.asked[binding] = true
	}
	if s.err = err; err == nil {
		s.report = report
	} else {
		// What a device is stays true; its name may have moved.
		devices := append([]smi.Device(nil), s.report.Devices...)
		for i := range devices {
			devices[i].Name = ""
		}
		s.report.Devices = devices
	}
	close(s.pending)
	s.pending = nil
}

// stale reports whether a scan would learn something from the supplement.
func (s *supplement) stale(poll bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unread || s.pending == nil && (s.err != nil || poll) && time.Since(s.askedAt) >= retrySupplement
}

// reset forgets a driver that has gone.
func (s *supplement) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked, s.err, s.unread, s.report = nil, nil, false, smi.Report{}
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
