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

// These limits are well above what a working sensor can report.
const (
	maxCelsius   = 200
	maxCardWatts = 5000
	maxMemory    = 1 << 44
)

// Plausible drops the values that no working sensor gives. A running chip's temperature, power
// and memory size are never zero, so a zero there counts as missing.
func (r Reading) Plausible() Reading {
	within := func(value *float64, low, high float64) *float64 {
		// Every comparison with NaN is false, so NaN is dropped too.
		if value != nil && *value >= low && *value <= high {
			return value
		}
		return nil
	}
	r.Celsius, r.CardWatts = within(r.Celsius, 1, maxCelsius), within(r.CardWatts, 0.1, maxCardWatts)
	r.MemoryTotal = within(r.MemoryTotal, 1, maxMemory)
	if r.MemoryTotal != nil {
		r.MemoryUsed = within(r.MemoryUsed, 0, *r.MemoryTotal)
	} else {
		r.MemoryUsed = within(r.MemoryUsed, 1, maxMemory)
	}
	// Zero is an idle chip's utilisation, but only if some other value shows that the chip was read.
	hasOtherValue := r.Celsius != nil || r.CardWatts != nil || r.MemoryTotal != nil
	isBusy := r.Utilization != nil && *r.Utilization > 0
	if hasOtherValue || isBusy {
		r.Utilization = within(r.Utilization, 0, 100)
	} else {
		r.Utilization = nil
	}
	return r
}
