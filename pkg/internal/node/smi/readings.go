package smi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/npu"
)

// Readings returns what the sensors say, by rblnN name. Readings are parsed separately from a [Report], so that a
// malformed sensor value can never fail a prepare.
func (c Client) Readings(ctx context.Context) (map[string]npu.Reading, error) {
	output, err := c.run(ctx, queryTimeout, "-j")
	if err != nil {
		return nil, err
	}
	readings, err := parseReadings(output)
	if err != nil {
		return nil, fmt.Errorf("cannot parse the output of rbln-smi -j: %w", err)
	}
	return readings, nil
}

func parseReadings(output []byte) (map[string]npu.Reading, error) {
	var wire struct {
		Devices []struct {
			Device      scalar `json:"device"`
			Temperature scalar `json:"temperature"`
			CardPower   scalar `json:"card_power"`
			Util        scalar `json:"util"`
			Memory      struct {
				Used  scalar `json:"used"`
				Total scalar `json:"total"`
			} `json:"memory"`
		} `json:"devices"`
	}
	if err := json.Unmarshal(output, &wire); err != nil {
		return nil, err
	}
	if wire.Devices == nil {
		return nil, errors.New("it has no list of devices")
	}
	readings := map[string]npu.Reading{}
	for _, d := range wire.Devices {
		readings[string(d.Device)] = npu.Reading{
			Celsius:     d.Temperature.measure("C", 1),
			CardWatts:   d.CardPower.measure("uW", 1e6),
			Utilization: d.Util.measure("%", 1),
			MemoryUsed:  d.Memory.Used.measure("B", 1),
			MemoryTotal: d.Memory.Total.measure("B", 1),
		}.Plausible()
	}
	return readings, nil
}

// measure parses a number that has the given unit or none, and divides it. It returns nil for any other text.
func (s scalar) measure(unit string, divisor float64) *float64 {
	value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(string(s), unit)), 64)
	if err != nil {
		return nil
	}
	return new(value / divisor)
}
