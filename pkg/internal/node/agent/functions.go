package agent

import (
	"maps"
	"sync"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// A reboot removes a chip's virtual functions, and the host has to make them again. Until it has, the chip
// looks whole. It must not be used whole while a function has a holder, or that holder could never start again.

// vfParents remembers the chip of each virtual function, since sysfs tells that only while the function exists.
type vfParents struct {
	mu   sync.Mutex
	byVF map[npu.Address]npu.Address
}

// note adds the virtual functions among the devices.
func (p *vfParents) note(devices []npu.Device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, device := range devices {
		if device.Parent == "" {
			continue
		}
		if p.byVF == nil {
			p.byVF = map[npu.Address]npu.Address{}
		}
		p.byVF[device.Address] = device.Parent
	}
}

// held returns the chips of the virtual functions that have a holder, keyed by function.
func (p *vfParents) held(holders []ledger.Record) map[npu.Address]npu.Address {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.byVF) == 0 {
		return nil
	}
	parents, held := maps.Clone(p.byVF), ledger.HeldBy(holders)
	maps.DeleteFunc(parents, func(vf, _ npu.Address) bool { return !held.Has(vf) })
	return parents
}
