package sim

import (
	"strings"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// SetReadings fixes what a chip's sensors say, until it is unbound. The other chips of its card
// get the same Watts.
func (h *Host) SetReadings(address string, readings Readings) error {
	return h.changeBound(address, func(s *kernel.State, d *kernel.Device) error {
		for _, other := range s.Bound() {
			if other.Serial == d.Serial && strings.Trim(d.Serial, "0") != "" && !readings.Failed {
				r := other.Sensors()
				r.Watts, other.Readings = readings.Watts, &r
			}
		}
		d.Readings = &readings
		return nil
	})
}
