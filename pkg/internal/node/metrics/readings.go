package metrics

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/npu"
)

// sourceSMI is the value of the label "source".
const sourceSMI = "rbln-smi"

var errNoChips = errors.New("rbln-smi has a reading for none of the node's NPUs")

// collection is the outcome of one read of the sensors.
type collection struct {
	// tried says that rbln-smi was run, and up that it gave readings. Sysfs does not count, because it
	// has no temperature: a node with only its readings could overheat unseen.
	tried, up bool
	readings  map[npu.Address]npu.Reading
}

// Readings returns what the sensors say now, or nothing if they do not answer in time. It shares its collection with
// the scrapes, so ctx must last as long as that of the Handler.
func (e *Exporter) Readings(ctx context.Context) map[npu.Address]npu.Reading {
	node := e.Node()
	if node == nil {
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	sensors, _ := e.sensors.start(e.MaxAge, func() collection { return e.collect(ctx, node.Chips) }).await(waiting)
	return sensors.readings
}

// collect runs rbln-smi, and takes from sysfs the memory figures that it lacks. Only one runs at a time.
func (e *Exporter) collect(ctx context.Context, chips []Chip) collection {
	named := slices.DeleteFunc(slices.Clone(chips), func(chip Chip) bool { return chip.Name == "" })
	if len(named) == 0 {
		return collection{} // There is no driver to ask.
	}
	ctx, done, allowed := e.Observe(ctx)
	if !allowed {
		return collection{}
	}
	defer done()

	readings, err := e.readSMI(ctx, named)
	if ctx.Err() != nil {
		return collection{}
	}
	e.fillMemory(readings, named)
	c := collection{tried: true, up: err == nil, readings: readings}

	logger := klog.FromContext(ctx)
	switch {
	case e.logged.tried && e.logged.up == c.up:
		logger.V(1).Info("Collected readings", "err", err)
	case c.up:
		logger.Info("Reading the NPUs' sensors")
	default:
		logger.Error(err, "Cannot read the NPUs' sensors")
	}
	e.logged = collection{tried: true, up: c.up}
	return c
}

// readSMI matches rbln-smi's readings to chips by name, because UUIDs may repeat. It returns them by address,
// because names may move before the result expires. The map is never nil.
func (e *Exporter) readSMI(ctx context.Context, chips []Chip) (map[npu.Address]npu.Reading, error) {
	readings := map[npu.Address]npu.Reading{}
	byName, err := e.SMI.Readings(ctx)
	if err != nil {
		return readings, err
	}
	for _, chip := range chips {
		reading := byName[chip.Name]
		if reading != (npu.Reading{}) {
			readings[chip.Address] = reading
		}
	}
	if len(readings) == 0 {
		return readings, errNoChips
	}
	return readings, nil
}

// fillMemory adds the memory figures that the readings lack. A chip's memory size never changes, so it comes from
// the inventory.
func (e *Exporter) fillMemory(readings map[npu.Address]npu.Reading, chips []Chip) {
	var lacking npu.Set
	for _, chip := range chips {
		if readings[chip.Address].MemoryUsed == nil {
			lacking = append(lacking, chip.Address)
		}
	}
	used := e.MemoryUsed(lacking)
	for _, chip := range chips {
		reading := readings[chip.Address]
		if reading.MemoryTotal == nil {
			reading.MemoryTotal = new(float64(chip.Memory))
		}
		bytes, found := used[chip.Address]
		if found {
			reading.MemoryUsed = new(float64(bytes))
		}
		readings[chip.Address] = reading.Plausible()
	}
}
