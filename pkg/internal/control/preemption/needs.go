package preemption

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"rbln-npu-operator/pkg/internal/preempt"
)

// compiledSelectors is made at its first use, since most clusters never need its memory.
var compiledSelectors = sync.OnceValue(func() *cel.Cache {
	return cel.NewCache(100, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
})

// source says where a description of devices comes from.
type source int

const (
	// fromSlice devices are as the scheduler sees them.
	fromSlice source = iota
	// fromReport devices have only the attributes that an RBLNNode gives. A missing attribute rules nothing out.
	fromReport
)

// needs says which of a node's devices can meet each part of the demand.
func (d *demand) needs(ctx context.Context, driver string, devices []resourcev1.Device, from source) ([]preempt.Need, error) {
	m := matcher{driver: driver, devices: devices, from: from, results: map[string][]bool{}}
	var needs []preempt.Need
	for _, part := range d.parts {
		var need preempt.Need
		eligible := make([]bool, len(devices))
		for _, request := range part.Requests {
			matching, err := m.match(ctx, request)
			if err != nil {
				return nil, err
			}
			switch {
			case request.Count > 0:
				need.Count += request.Count
			case from == fromSlice:
				need.Count += max(len(matching), 1)
			default:
				need.Count++ // The report cannot tell how many devices match, and the rank must not be too high.
			}
			for _, chip := range matching {
				eligible[chip] = eligible[chip] || tolerates(request, devices[chip])
			}
		}
		need.Blocks = m.blocks(eligible, part.Agree)
		needs = append(needs, need)
	}
	slices.SortStableFunc(needs, func(a, b preempt.Need) int { return cmp.Compare(b.Count, a.Count) })
	return needs, nil
}

func tolerates(request request, device resourcev1.Device) bool {
	for _, taint := range device.Taints {
		keepsOff := taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
		tolerated := slices.ContainsFunc(request.Tolerations, func(toleration resourcev1.DeviceToleration) bool {
			return resourceclaim.ToleratesTaint(toleration, taint)
		})
		if keepsOff && !tolerated {
			return false
		}
	}
	return true
}

// matcher evaluates selectors on one node's devices.
type matcher struct {
	driver  string
	devices []resourcev1.Device
	from    source
	// results has each list of selectors that has been evaluated, with its answer for each device.
	results map[string][]bool
}

// match returns the devices that all of a request's selectors accept.
func (m *matcher) match(ctx context.Context, request request) (matching []int, err error) {
	accepted := slices.Repeat([]bool{true}, len(m.devices))
	// A selector sees only the devices that those before it have accepted, since it may fail on the others.
	// The requests of a shape begin with the same selectors, so the answers are kept for each beginning.
	soFar := ""
	for _, expression := range request.Selectors {
		soFar += expression + "\x00"
		if m.results[soFar] == nil {
			m.results[soFar], err = m.evaluate(ctx, expression, accepted)
			if err != nil {
				return nil, err
			}
		}
		accepted = m.results[soFar]
	}
	for chip := range m.devices {
		if accepted[chip] {
			matching = append(matching, chip)
		}
	}
	return matching, nil
}

func (m *matcher) evaluate(ctx context.Context, expression string, among []bool) ([]bool, error) {
	program := compiledSelectors().GetOrCompile(expression)
	if program.Error != nil {
		return nil, obstaclef("one of its selectors is not valid: %v", program.Error)
	}
	accepted := make([]bool, len(m.devices))
	for chip, device := range m.devices {
		if !among[chip] {
			continue
		}
		matches, _, err := program.DeviceMatches(ctx, cel.Device{Driver: m.driver, Attributes: device.Attributes, Capacity: device.Capacity})
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil && m.from == fromSlice {
			return nil, obstaclef("one of its selectors fails: %v", err)
		}
		accepted[chip] = matches || err != nil
	}
	return accepted, nil
}

// blocks groups the eligible devices by their values of the attributes.
func (m *matcher) blocks(eligible []bool, attributes []resourcev1.FullyQualifiedName) (blocks [][]int) {
	blockByValues := map[string]int{}
	for chip, device := range m.devices {
		values, complete := m.valuesOf(device, attributes)
		if !eligible[chip] || (!complete && m.from == fromSlice) {
			continue
		}
		index, known := blockByValues[values]
		if !known {
			index = len(blocks)
			blocks, blockByValues[values] = append(blocks, nil), index
		}
		blocks[index] = append(blocks[index], chip)
	}
	return blocks
}

func (m *matcher) valuesOf(device resourcev1.Device, attributes []resourcev1.FullyQualifiedName) (values string, complete bool) {
	complete = true
	for _, name := range attributes {
		// The agent publishes its own attributes without the driver's name.
		value, found := device.Attributes[resourcev1.QualifiedName(strings.TrimPrefix(string(name), m.driver+"/"))]
		values, complete = values+value.String(), complete && found
	}
	return values, complete
}
