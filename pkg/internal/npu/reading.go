package npu

// Reading is what a chip's sensors say. A value that could not be taken is nil.
type Reading struct {
	Celsius *float64
	// CardWatts is for the whole card, so each of its chips repeats it.
	CardWatts *float64
	// MemoryUsed and MemoryTotal are in bytes.
	MemoryUsed, MemoryTotal *float64
	// Utilization is in percent.
	Utilization *float64
}

// The limits of what a sensor can truly say, with room to spare.
const (
	maxCelsius   = 200
	maxCardWatts = 5000
	maxMemory    = 1 << 44
)

// Plausible drops the values that no working sensor gives. A running chip's temperature, power
// and memory size are never zero, so a zero there counts as missing.
func (r Reading) Plausible() Reading {
	within := func(value *float64, low, high float64) *float64 {
		if value != nil && *value >= low && *value <= high { // also false for NaN
			return value
		}
		return nil
	}
	r.Celsius, r.CardWatts = within(r.Celsius, 1, maxCelsius), within(r.CardWatts, 0.1, maxCardWatts)
	if r.MemoryTotal = within(r.MemoryTotal, 1, maxMemory); r.MemoryTotal != nil {
		r.MemoryUsed = within(r.MemoryUsed, 0, *r.MemoryTotal)
	} else {
		r.MemoryUsed = within(r.MemoryUsed, 1, maxMemory)
	}
	// Zero is an idle chip's utilisation, but only if some other value shows that the chip was read.
	if r.Celsius != nil || r.CardWatts != nil || r.MemoryTotal != nil || r.Utilization != nil && *r.Utilization > 0 {
		r.Utilization = within(r.Utilization, 0, 100)
	} else {
		r.Utilization = nil
	}
	return r
}
