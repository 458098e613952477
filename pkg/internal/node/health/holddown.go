// Package health turns the inventory's momentary readings into verdicts that are steady enough to
// publish, and reads the administrator's list of devices that are out of service.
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
	// forgiveness is how many first hold-downs a device must serve without a fault to start afresh.
	forgiveness = 60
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

// Tracker takes a device out at its first bad reading, and lets it back only after a hold-down
// without one. Each relapse doubles the hold-down. It is not safe for concurrent use.
type Tracker struct {
	holdDown time.Duration
	file     string
	devices  map[npu.Address]history
}

// NewTracker continues from what an earlier agent left in runDir during this boot.
func NewTracker(runDir string, holdDown time.Duration) *Tracker {
	t := &Tracker{holdDown: holdDown, file: filepath.Join(runDir, "health.json")}
	// Without the file a faulty device is still out, and only a hold-down is cut short.
	if data, err := os.ReadFile(t.file); err != nil || json.Unmarshal(data, &t.devices) != nil {
		t.devices = nil
	}
	return t
}

// Forget drops every device's history, for when the driver is being replaced on purpose.
func (t *Tracker) Forget() {
	if len(t.devices) > 0 {
		_ = os.Remove(t.file) // if it stays, the next agent only holds devices down for a while
	}
	t.devices = map[npu.Address]history{}
}

// Judge returns the verdict on each device. held has those with a holder, which must have worked once.
func (t *Tracker) Judge(now time.Time, devices []npu.Device, held npu.Set) map[npu.Address]Verdict {
	driverUp := slices.ContainsFunc(devices, func(d npu.Device) bool { return d.IsUp() })
	verdicts, next := map[npu.Address]Verdict{}, map[npu.Address]history{}
	for _, device := range devices {
		h, known := t.devices[device.Address]
		if !known && !device.IsUp() && (!driverUp || device.VFIO || !held.Has(device.Address)) {
			// Waiting for its driver is no fault: it is offered as soon as it is up.
			verdicts[device.Address] = Verdict{Problem: device.Problem}
			continue
		}
		h = t.advance(h, now, device.Problem)
		next[device.Address], verdicts[device.Address] = h, h.Verdict
	}
	if !maps.Equal(next, t.devices) {
		t.devices = next
		if data, err := json.Marshal(next); err == nil {
			_ = host.WriteFile(t.file, data, 0o600) // see NewTracker
		}
	}
	return verdicts
}

func (t *Tracker) advance(h history, now time.Time, reading string) history {
	if reading != h.Reading {
		if h.Reading == "" {
			h.FaultSince = now
		}
		h.Reading, h.ReadingSince = reading, now
	}
	steady := now.Sub(h.ReadingSince)
	if reading == "" {
		h.DeadSince = time.Time{}
		if steady >= t.penalty(h) {
			h.Problem, h.Fault = "", false
		}
		if steady >= forgiveness*t.holdDown {
			h.Outages = 0
		}
		return h
	}
	fresh := !h.Fault
	if fresh {
		h.Fault = true
		h.Outages++
	}
	if fresh || steady >= t.holdDown {
		h.Problem = fmt.Sprintf("%s (it returns after %s without a fault)", reading, t.penalty(h))
	}
	if now.Sub(h.FaultSince) >= t.holdDown {
		h.DeadSince = h.FaultSince
	}
	return h
}

func (t *Tracker) penalty(h history) time.Duration {
	return t.holdDown << min(max(h.Outages-1, 0), maxDoublings)
}
