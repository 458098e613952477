package kernel

import (
	"encoding/json"
	"os"
	"path/filepath"
)

// telemetryFile stands for the driver's private interface to RSMD, whose container has the
// machine's /sys but not its /dev.
const telemetryFile = moduleDir + "/.telemetry"

const processMemory = 2 << 30

// Readings are what a chip's sensors say, to rbln-smi and RSMD alike.
type Readings struct {
	Celsius float64
	// Watts is the card's power.
	Watts float64
	// MemoryUsed is in bytes, and Utilization in percent.
	MemoryUsed  int64
	Utilization float64
	// Failed makes RSMD mark the values FAILED, and rbln-smi print N/A.
	Failed bool `json:",omitempty"`
}

// RSMDBehaviour varies the daemon. The zero value is a current one that works.
type RSMDBehaviour struct {
	// OldUnits sends degrees and watts, not millidegrees and microwatts.
	OldUnits bool
	// Hang holds each call until its caller gives up or the behaviour changes.
	Hang bool
	// BreakOff ends each stream with an error after its first device.
	BreakOff bool
}

// Sensors returns the readings that were set, or else those of an idle or a busy chip.
func (d *Device) Sensors() Readings {
	if d.Readings != nil {
		return *d.Readings
	}
	r := Readings{Celsius: 31, Watts: 18.5, MemoryUsed: int64(len(d.PIDs)) * processMemory}
	if len(d.PIDs) > 0 {
		r.Utilization = 37.5
	}
	return r
}

// Telemetry is what RSMD gets from the driver.
type Telemetry struct {
	RSMDBehaviour
	DriverVersion string
	Chips         []ChipTelemetry
}

// ChipTelemetry is one bound device's part of [Telemetry].
type ChipTelemetry struct {
	Readings
	Name, DeviceID, UUID string
	Memory               int64
	Ready                bool
}

func (s *State) telemetry() string {
	t := Telemetry{RSMDBehaviour: s.RSMD, DriverVersion: s.Spec.DriverVersion}
	for _, d := range s.Bound() {
		t.Chips = append(t.Chips, ChipTelemetry{d.Sensors(), d.Name(), d.DeviceID, d.UUID, d.Memory, d.Status == Ready})
	}
	data, _ := json.Marshal(t) // what cannot be encoded has already failed as part of the state
	return string(data)
}

// Telemetry needs only a read-only /sys, and fails while the module is not loaded.
func (k Kernel) Telemetry() (t Telemetry, err error) {
	data, err := os.ReadFile(filepath.Join(k.Root, telemetryFile))
	if err != nil {
		return t, err
	}
	err = json.Unmarshal(data, &t)
	return t, err
}
