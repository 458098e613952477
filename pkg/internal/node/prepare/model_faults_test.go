package prepare

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// disturb opens the window of those who have one of the devices. Their containers run on, with the old numbers.
func (m *model) disturb(devices ...npu.Address) {
	devices = npu.NewSet(devices...)
	for _, h := range m.holders {
		if h.devices().Overlaps(devices) {
			h.window = open
		}
	}
	for _, p := range m.processes {
		p.disturbed = p.disturbed || p.chips.Overlaps(devices)
	}
	m.endProcesses(func(p *process) bool {
		_, found := m.host.GroupOf(p.group)
		return !found && len(p.owners) == 0
	})
}

// stepSwap unbinds two chips and binds them in the other order, so that each gets the other's number.
func (m *model) stepSwap() bool {
	bound := m.host.Devices()
	if len(bound) < 2 {
		return false
	}
	first, second := pick(m, bound...), pick(m, bound...)
	if first.Number.Minor >= second.Number.Minor {
		return false
	}
	m.note("swap %s and %s", first.Address, second.Address)
	m.must(errors.Join(m.host.Unbind(first.Address), m.host.Unbind(second.Address), m.host.Bind(second.Address), m.host.Bind(first.Address)))
	m.disturb(npu.Address(first.Address), npu.Address(second.Address))
	return true
}

func (m *model) stepDevice() bool {
	bound := m.host.Devices()
	if len(bound) == 0 {
		return false
	}
	device := pick(m, bound...)
	address := npu.Address(device.Address)
	switch what := pick(m, "fault", "remove", "unbind", "rebind", "rename", "delete the node of"); what {
	case "fault":
		m.note("fault %s", address)
		m.must(m.host.SetStatus(device.Address, pick(m, sim.Fault, sim.Busy)))
		return true
	case "rename":
		n := m.rand.IntN(len(m.chips) + 2)
		m.note("rename %s to rbln%d", address, n)
		m.must(m.host.Rename(device.Address, n))
		for _, other := range bound {
			if other.Name == fmt.Sprint("rbln", n) {
				m.disturb(npu.Address(other.Address))
			}
		}
	case "remove":
		m.note("remove %s", address)
		m.must(m.host.Remove(device.Address))
		m.removed[address] = true
	case "unbind", "rebind":
		m.note("%s %s", what, address)
		if m.must(m.host.Unbind(device.Address)); what == "rebind" {
			m.must(m.host.Bind(device.Address))
		}
	default:
		m.note("%s %s", what, address)
		m.must(m.host.RemoveNode(device.Address))
	}
	m.disturb(address)
	return true
}

func (m *model) stepHeal() bool {
	switch sick := m.chips.Without(m.healthy()); {
	case !m.loaded:
		m.reload()
	case m.faulty && (len(sick) == 0 || m.oneIn(2)):
		m.note("rbln-smi recovers")
		m.setFaults(sim.Faults{}, false)
	case len(sick) > 0:
		m.heal(pick(m, sick...))
	default:
		return false
	}
	return true
}

func (m *model) heal(address npu.Address) {
	if m.healthy().Has(address) {
		return
	}
	m.note("heal %s", address)
	switch name := string(address); {
	case m.removed[address]:
		m.must(m.host.Return(name))
		delete(m.removed, address)
	case m.device(address).Address == "":
		m.must(m.host.Bind(name))
	default:
		m.must(m.host.SetStatus(name, sim.Ready))
		m.must(m.host.RestoreNode(name))
	}
}

func (m *model) setFaults(faults sim.Faults, faulty bool) {
	m.must(m.host.SetFaults(faults))
	m.faults, m.faulty = faults, faulty
}

func (m *model) stepCommandFault() bool {
	var faults sim.Faults
	change := sim.CommandFault{Mode: pick(m, sim.Fail, sim.FailExitZero, sim.FailAfterEffect, sim.Hang, sim.HangAfterEffect), Times: m.rand.IntN(3)}
	switch kind := m.rand.IntN(4); {
	case kind == 0:
		faults.Create = change
	case kind == 1:
		faults.Destroy = change
	case kind == 2:
		faults.Query = sim.CommandFault{Mode: pick(m, sim.Fail, sim.FailExitZero, sim.Hang, sim.Garbage, sim.Truncated), Times: change.Times}
	case len(m.free()) > 0:
		faults.BeforeCreate = []sim.AdminChange{{Create: racingGroup, Members: []string{string(pick(m, m.free()...))}}}
	default:
		return false
	}
	m.note("rbln-smi misbehaves: create %v, destroy %v, query %v, race %v", faults.Create, faults.Destroy, faults.Query, faults.BeforeCreate)
	m.setFaults(faults, true)
	return true
}

func (m *model) stepAdministrator() bool {
	groups := m.host.Groups()
	if len(groups) > 0 && m.oneIn(3) {
		m.destroyGroup(pick(m, slices.Sorted(maps.Keys(groups))...))
		return true
	}
	var members []string
	for _, address := range m.some(m.free(), 2) {
		if device := m.device(address); device.Address != "" && device.Group == 0 {
			members = append(members, device.Address)
		}
	}
	id := 1 + m.rand.IntN(4) // among the IDs that the agent uses
	if len(members) == 0 || groups[id] != nil {
		return false
	}
	m.note("an administrator makes group %d of %v", id, members)
	m.must(m.host.CreateGroup(id, members...))
	number, _ := m.host.GroupNumber(id)
	if m.foreign[number] = true; m.oneIn(2) {
		m.startAdministratorsProcess(number)
	}
	return true
}

func (m *model) destroyGroup(id int) {
	m.note("an administrator destroys group %d", id)
	members := m.members(id)
	m.must(m.host.DestroyGroup(id))
	m.disturb(members...)
}

func (m *model) stepModule() bool {
	if m.reload(); !m.loaded && m.oneIn(2) {
		m.reload()
	}
	return true
}

// reload unloads the module, or loads it if it is not loaded.
func (m *model) reload() {
	if m.loaded = !m.loaded; m.loaded {
		m.note("load the module")
		m.must(m.host.LoadModule())
		return
	}
	m.note("unload the module")
	m.must(m.host.UnloadModule())
	m.disturb(m.chips...)
}

func (m *model) stepDamage() bool {
	records := m.c.Records()
	if len(records) == 0 {
		return false
	}
	h := m.holder(pick(m, records...).ID)
	state, run := m.config.StateDir, m.config.RunDir
	for _, dir := range pick(m, []string{state}, []string{run}, []string{state, run}, []string{state, run}) {
		file := filepath.Join(dir, "ledger", h.ID+".json")
		data, _ := os.ReadFile(file) // it may have gone already
		if h.spoiled[dir] = true; m.oneIn(2) {
			m.note("delete the record of %s in %s", h.ID, filepath.Base(dir))
			m.must(os.RemoveAll(file))
		} else {
			m.note("truncate the record of %s in %s", h.ID, filepath.Base(dir))
			m.must(os.WriteFile(file, data[:len(data)/2], 0o600))
		}
	}
	return m.oneIn(2) || m.stepRestart()
}

func (m *model) stepRestart() bool {
	m.note("restart the agent")
	m.stop()
	m.start()
	return true
}

// stepCrash kills the agent just before or after one of an operation's runs of rbln-smi.
func (m *model) stepCrash() bool {
	m.runner.fuse = 1 + m.rand.IntN(6)
	m.note("the agent is to die at edge %d of rbln-smi's runs", m.runner.fuse)
	for taken := false; !taken; {
		taken = pick(m, m.stepPrepare, m.stepPrepare, m.stepRelease, m.stepRepair, m.stepRegroup)()
	}
	if m.runner.fuse = 0; m.runner.dead() {
		m.counts["crashed"]++
		m.note("restart the agent")
		m.stop()
		m.restore(m.runner.remains)
		m.start()
	}
	return true
}

func (m *model) stepReboot() bool {
	m.note("reboot")
	m.stop()
	m.must(m.host.Reboot())
	m.must(os.RemoveAll(m.config.RunDir))
	m.must(os.RemoveAll(m.config.CDIDir))
	m.endProcesses(func(*process) bool { return true })
	m.faults, m.faulty, m.loaded = sim.Faults{}, false, true
	clear(m.removed)
	clear(m.foreign)
	for _, h := range m.holders {
		h.served, h.window, h.spoiled[m.config.RunDir] = false, closed, true
	}
	m.start()
	return true
}
