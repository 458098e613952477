package kernel

const processMemory = 2 << 30

// Readings are what a chip's sensors say, through rbln-smi. Sysfs shows only MemoryUsed.
type Readings struct {
	Celsius float64
	// Watts is the card's power.
	Watts float64
	// MemoryUsed is in bytes, and Utilization in percent.
	MemoryUsed  int64
	Utilization float64
	// Failed makes rbln-smi print N/A for every value.
	Failed bool `json:",omitempty"`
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
