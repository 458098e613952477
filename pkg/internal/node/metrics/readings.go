package metrics

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/npu"
)

const (
	sourceRSMD = "rsmd"
	sourceSMI  = "rbln-smi"
	// rsmdTimeout leaves rbln-smi its 5 seconds within a scrape's usual 10.
	rsmdTimeout = 3 * time.Second
)

var errNoChips = errors.New("it has a reading for none of the node's NPUs")

// collection is the outcome of one look at the sensors. It has no source if none was tried.
type collection struct {
	source   string
	up       bool
	readings map[npu.Address]npu.Reading
}

// collect asks RSMD, and failing that rbln-smi. Only one runs at a time.
func (e *Exporter) collect(ctx context.Context, chips []Chip) collection {
	if !slices.ContainsFunc(chips, func(chip Chip) bool { return chip.Name != "" }) {
		return collection{} // there is no driver to ask
	}
	ctx, done, allowed := e.Observe(ctx)
	if !allowed {
		return collection{}
	}
	defer done()
	logger := klog.FromContext(ctx)

	var c collection
	var rsmdErr, err error
	if e.RSMD != "" {
		e.trying.Store(new(sourceRSMD))
		limited, cancel := context.WithTimeout(ctx, rsmdTimeout)
		c, rsmdErr = readFrom(limited, sourceRSMD, e.RSMD.Read, chips)
		cancel()
	}
	if !c.up && ctx.Err() == nil {
		e.trying.Store(new(sourceSMI))
		c, err = readFrom(ctx, sourceSMI, e.SMI.Readings, chips)
	}
	switch {
	case ctx.Err() != nil:
		return collection{}
	case c.source == e.logged.source && c.up == e.logged.up:
		logger.V(1).Info("Collected readings", "source", c.source, "err", errors.Join(rsmdErr, err))
	case !c.up:
		logger.Error(errors.Join(rsmdErr, err), "Cannot read the NPUs' sensors")
	case rsmdErr != nil:
		logger.Info("Reading the NPUs' sensors", "source", c.source, "reason", rsmdErr.Error())
	default:
		logger.Info("Reading the NPUs' sensors", "source", c.source)
	}
	e.logged = collection{source: c.source, up: c.up}
	return c
}

// readFrom joins on the name, as UUIDs may repeat, and keeps the address, as names may move.
func readFrom(ctx context.Context, source string, read func(context.Context) (map[string]npu.Reading, error), chips []Chip) (collection, error) {
	byName, err := read(ctx)
	c := collection{source: source, readings: map[npu.Address]npu.Reading{}}
	for _, chip := range chips {
		if reading, found := byName[chip.Name]; found && chip.Name != "" && reading != (npu.Reading{}) {
			c.readings[chip.Address] = reading
		}
	}
	if c.up = len(c.readings) > 0; !c.up && err == nil {
		err = errNoChips
	}
	return c, err
}
