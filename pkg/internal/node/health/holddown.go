// Package health owns each device's fault history, which it stores in health.json. It turns the inventory's
// momentary readings into verdicts that are steady enough to publish, and it parses the administrator's list of
// devices that are out of service. It has no locks: one goroutine uses a [Tracker].
package health

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	// maxDoublings makes the longest hold-down 32 times the first.
	maxDoublings = 5
	// resetAfterHoldDowns is how long a device must work, counted in first hold-downs, before its earlier outages
	// stop lengthening its next hold-down.
	resetAfterHoldDowns = 60
)

// Verdict is what is published about a device. The zero value is a healthy device.
type Verdict struct {
	// Problem stays the same while a device flaps, so that flapping causes no API writes.
	Problem string `json:"problem,omitempty"`
	// Fault tells a device that has failed from one that has not had a driver yet.
	Fault bool `json:"fault,omitempty"`
	// DeadSince is the start of a fault that has lasted a whole hold-down and has not ended.
	DeadSince time.Time `json:"deadSince,omitzero"`
}

// history is what health.json stores about one device.
type history struct {
	Verdict
	// Reading is the inventory's problem, which has been the same since ReadingSince.
	Reading      string    `json:"reading,omitempty"`
	ReadingSince time.Time `json:"readingSince"`
	// FaultSince is when the readings last went from good to bad.
	FaultSince time.Time `json:"faultSince,omitzero"`
	// Outages counts the recent times that the device was taken out.
	Outages int `json:"outages,omitempty"`
}

// Tracker withdraws a device at its first bad reading, and lets it back only after a hold-down with no bad reading.
// Each relapse doubles the hold-down. A Tracker is not safe for concurrent use.
type Tracker struct {
	holdDown time.Duration
	file     string
	devices  map[npu.Address]history
}

// NewTracker continues from what an earlier agent left in runDir during this boot.
func NewTracker(runDir string, holdDown time.Duration) *Tracker {
	t := &Tracker{holdDown: holdDown, file: filepath.Join(runDir, "health.json")}
	// A missing or damaged file is no error: a faulty device is still withdrawn, and only a hold-down is cut short.
	data, err := os.ReadFile(t.file)
	if err != nil || json.Unmarshal(data, &t.devices) != nil {
		t.devices = nil
	}
	return t
}

// Forget drops every device's history. Call it when the driver is being replaced on purpose.
func (t *Tracker) Forget() {
	if len(t.devices) > 0 {
		// If the file cannot be removed, the next agent only holds devices down for a while.
		_ = os.Remove(t.file)
	}
	t.devices = map[npu.Address]history{}
}

// Update returns the verdict on each device. held has the devices with a holder: they must have worked once, so it
// is a fault if the driver has brought up other devices and not them.
func (t *Tracker) Update(now time.Time, devices []npu.Device, held npu.Set) map[npu.Address]Verdict {
	driverUp := slices.ContainsFunc(devices, func(d npu.Device) bool { return d.IsUp() })
	verdicts, next := map[npu.Address]Verdict{}, map[npu.Address]history{}
	for _, device := range devices {
		h, known := t.devices[device.Address]
		shouldBeUp := driverUp && !device.VFIO && held.Has(device.Address)
		if !known && !device.IsUp() && !shouldBeUp {
			// A device that is waiting for its driver is not faulty, so it is published as soon as it is up.
			verdicts[device.Address] = Verdict{Problem: device.Problem}
			continue
		}
		h = t.advance(h, now, device.Problem)
		next[device.Address], verdicts[device.Address] = h, h.Verdict
	}
	if !maps.Equal(next, t.devices) {
		t.devices = next
		if data, err := json.Marshal(next); err == nil {
			// A failed write only cuts a hold-down short if the agent restarts.
			_ = host.WriteFile(t.file, data, 0o600)
		}
	}
	return verdicts
}

// advance returns a device's history after one more reading, which is empty if the device works.
func (t *Tracker) advance(h history, now time.Time, reading string) history {
	if reading != h.Reading {
		if h.Reading == "" {
			h.FaultSince = now
		}
		h.Reading, h.ReadingSince = reading, now
	}
	unchangedFor := now.Sub(h.ReadingSince)
	if reading == "" {
		h.DeadSince = time.Time{}
		if unchangedFor >= t.holdDownFor(h) {
			h.Problem, h.Fault = "", false
		}
		if unchangedFor >= resetAfterHoldDowns*t.holdDown {
			h.Outages = 0
		}
		return h
	}
	isNewFault := !h.Fault
	if isNewFault {
		h.Fault = true
		h.Outages++
	}
	if isNewFault || unchangedFor >= t.holdDown {
		h.Problem = fmt.Sprintf("%s (it returns after %s without a fault)", reading, t.holdDownFor(h))
	}
	if now.Sub(h.FaultSince) >= t.holdDown {
		h.DeadSince = h.FaultSince
	}
	return h
}

// holdDownFor returns the device's current hold-down, which doubles with each recent outage.
func (t *Tracker) holdDownFor(h history) time.Duration {
	return t.holdDown << min(max(h.Outages-1, 0), maxDoublings)
}
