package custody

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// racingGroup is the ID of the group that an administrator makes between a read and a command of ours.
const racingGroup = 40

// pickStep returns a step, which reports false if it does not apply to the node as it is.
func (m *model) pickStep() func() bool {
	steps := []struct {
		weight int
		take   func() bool
	}{
		{22, m.stepPrepare}, {4, m.stepSuccessor}, {6, m.stepRetry}, {17, m.stepRelease}, {10, m.stepRepair}, {3, m.stepAudit}, {4, m.stepExit},
		{5, m.stepDevice}, {8, m.stepHeal}, {3, m.stepCommandFault}, {4, m.stepAdministrator}, {1, m.stepModule},
		{4, m.stepDamage}, {6, m.stepCrash}, {2, m.stepRestart}, {1, m.stepReboot},
	}
	for n := m.rand.IntN(100); ; steps = steps[1:] {
		if n -= steps[0].weight; n < 0 {
			return steps[0].take
		}
	}
}

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

func (m *model) oneIn(n int) bool { return m.rand.IntN(n) == 0 }

// some returns between one and most of the devices.
func (m *model) some(from npu.Set, most int) npu.Set {
	from = slices.Clone(from)
	m.rand.Shuffle(len(from), func(i, j int) { from[i], from[j] = from[j], from[i] })
	return npu.NewSet(from[:min(len(from), 1+m.rand.IntN(most))]...)
}

func (m *model) free() npu.Set {
	free := m.chips
	for _, h := range m.holders {
		free = free.Without(h.Held().Union(h.Grouped()))
	}
	return free
}

func (m *model) newHolder(kind v1alpha1.HolderKind, held, admin npu.Set, groups ...npu.Set) *holder {
	m.serial++
	h := &holder{Record: ledger.Record{Kind: kind, ID: fmt.Sprint("claim", m.serial), Groups: groups}, spoiled: map[string]bool{}}
	if kind == v1alpha1.HolderPod {
		h.ID = ledger.PodID(held)
	}
	if known := m.holder(h.ID); known != nil {
		return known
	}
	for _, address := range held.Union(admin) {
		h.Grants = append(h.Grants, ledger.Grant{Address: address, Request: "npu", Admin: !held.Has(address)})
	}
	m.holders = append(m.holders, h)
	return h
}

func (m *model) holder(id string) *holder {
	if i := slices.IndexFunc(m.holders, func(h *holder) bool { return h.ID == id }); i >= 0 {
		return m.holders[i]
	}
	return nil
}

func (m *model) drop(h *holder) {
	m.holders = slices.DeleteFunc(m.holders, func(other *holder) bool { return other == h })
}

func (m *model) stepPrepare() bool {
	from := m.free()
	if m.oneIn(4) {
		from = m.chips // a scheduler or a kubelet that books a device twice
	}
	if len(from) == 0 {
		return false
	}
	set := m.some(from, 3)
	left, right := set[:len(set)/2], set[len(set)/2:]
	var h *holder
	switch shape := m.rand.IntN(10); {
	case shape < 3:
		h = m.newHolder(v1alpha1.HolderPod, set, nil, set)
	case shape == 3:
		h = m.newHolder(v1alpha1.HolderClaim, nil, m.some(m.chips, 3))
	case shape == 4:
		h = m.newHolder(v1alpha1.HolderClaim, set, m.some(m.chips, 2), set)
	case shape == 5 && len(left) > 0:
		h = m.newHolder(v1alpha1.HolderClaim, set, nil, left, right)
	case shape < 9 && len(left) > 0:
		h = m.newHolder(v1alpha1.HolderClaim, left, nil, set)
		if sibling := m.newHolder(v1alpha1.HolderClaim, right, nil, set); !m.oneIn(3) {
			m.prepare(sibling) // otherwise a retry gets to it
		}
	default:
		h = m.newHolder(v1alpha1.HolderClaim, set, nil, set)
	}
	m.prepare(h)
	return true
}

// stepSuccessor gives some devices of a container to the next, which may come before the first has ended.
func (m *model) stepSuccessor() bool {
	pods := slices.DeleteFunc(slices.Clone(m.holders), func(h *holder) bool { return h.Kind != v1alpha1.HolderPod })
	if len(pods) == 0 {
		return false
	}
	earlier := pick(m, pods...)
	if !m.oneIn(3) {
		m.note("the container %s ends", earlier.ID)
		m.endProcesses(func(p process) bool { return p.owner == earlier })
	}
	set := m.some(earlier.Held(), 2).Union(m.some(m.free(), 1))
	m.prepare(m.newHolder(v1alpha1.HolderPod, set, nil, set))
	return true
}

func (m *model) stepRetry() bool {
	if len(m.holders) == 0 {
		return false
	}
	m.prepare(pick(m, m.holders...))
	return true
}

func (m *model) prepare(h *holder) {
	if m.runner.dead() || m.crossesTheUnknowable(h) {
		return
	}
	if h.Kind == v1alpha1.HolderPod {
		m.handOver(h, m.c.Succeed)
	} else {
		m.handOver(h, m.c.Acquire)
	}
}

// crossesTheUnknowable reports whether h wants devices of a holder that has lost both copies of its
// record and has no group of its own to show for them. Only the cluster keeps such holders apart.
func (m *model) crossesTheUnknowable(h *holder) bool {
	return slices.ContainsFunc(m.holders, func(lost *holder) bool {
		shares := func(other *holder) bool {
			return other != lost && other != h && other.Grouped().Overlaps(lost.Grouped())
		}
		return lost != h && lost.lost && lost.Grouped().Overlaps(h.Grouped()) &&
			(!lost.served || lost.window != closed || slices.ContainsFunc(m.holders, shares))
	})
}

func (m *model) handOver(h *holder, call func(context.Context, ledger.Record) error) {
	_, existed := m.c.Record(h.ID)
	conflict := m.inConflict(h)
	due := !conflict && !h.lost && m.servable(h) && (h.Kind != v1alpha1.HolderPod || !m.runs(h))
	m.note("prepare %s: holds %v, sees %v, groups %v", h.ID, []npu.Address(h.Held()), []npu.Address(h.Seen()), h.Groups)
	// A caller that gives up early spares a refusal most of its tries.
	ctx, cancel := context.WithTimeout(m.t.Context(), m.config.Patience/100)
	defer cancel()
	err := call(ctx, h.Record)
	m.settle()
	m.note("  = %v", err)
	for _, earlier := range slices.Clone(m.holders) {
		// The kubelet gives a container's devices to another only when it has done with the first.
		if earlier != h && h.Kind == v1alpha1.HolderPod && earlier.Kind == h.Kind && earlier.Held().Overlaps(h.Held()) && !m.runs(earlier) && !earlier.lost {
			if _, found := m.c.Record(earlier.ID); !found && earlier.granted {
				earlier.granted, earlier.served = false, false
				m.counts["succeeded a container"]++
			}
		}
	}
	if m.runner.dead() {
		return
	}
	_, recorded := m.c.Record(h.ID)
	if h.lost && recorded {
		h.lost = false
		clear(h.spoiled)
	}
	switch {
	case err == nil:
		m.counts["granted"]++
		if !h.Held().Equal(h.Grouped()) {
			m.counts["shared a group"]++
		}
		h.granted, h.served, h.window = true, true, closed
		m.check()
		if !m.runs(h) && !m.oneIn(4) {
			for _, group := range h.Groups {
				number, _ := m.host.GroupNumber(m.device(group[0]).Group)
				m.startProcess(process{h, number})
			}
		}
		return
	case due:
		m.fail("%s was refused with nothing in the way: %v", h.ID, err)
	case conflict:
		m.counts["refused a conflict"]++
	default:
		m.counts["refused for a fault or a user"]++
	}
	if !existed && !h.granted && !slices.Contains(m.c.Doubts(), h.ID) && !recorded {
		m.drop(h) // the check then allows it no spec and no link
	}
}

func (m *model) stepRelease() bool {
	if len(m.holders) == 0 {
		return false
	}
	m.release(pick(m, m.holders...))
	return true
}

func (m *model) release(h *holder) {
	m.note("release %s", h.ID)
	m.endProcesses(func(p process) bool { return p.owner == h })
	h.granted, h.served, h.lost = false, false, false
	m.must(m.c.Release(m.t.Context(), h.ID))
	m.settle()
	if !m.runner.dead() {
		m.drop(h)
	}
}

func (m *model) stepRepair() bool {
	m.note("repair")
	m.repair()
	return true
}

func (m *model) stepAudit() bool {
	due := len(m.c.Doubts()) > 0
	m.audit()
	return due
}

// audit settles doubts as the two APIs do, from what the cluster knows.
func (m *model) audit() {
	for _, id := range m.c.Doubts() {
		m.note("audit %s", id)
		switch h := m.holder(id); {
		case h == nil:
			m.must(m.c.Release(m.t.Context(), id))
			m.settle()
		case h.granted:
			m.handOver(h, m.c.Acquire)
		default:
			m.release(h)
		}
	}
}

func (m *model) processDir(pid int) string {
	return filepath.Join(m.host.Root(), "proc", strconv.Itoa(pid))
}

func (m *model) startProcess(p process) {
	m.serial++
	m.note("  process %d starts in the group %s", m.serial, p.group)
	dev := filepath.Join(m.processDir(m.serial), "root/dev")
	m.must(os.MkdirAll(dev, 0o755))
	m.must(unix.Mknod(dev+"/rsd0", unix.S_IFCHR|0o666, int(unix.Mkdev(p.group.Major, p.group.Minor))))
	m.processes[m.serial] = p
}

func (m *model) endProcesses(which func(process) bool) {
	for pid, p := range m.processes {
		if which(p) {
			m.must(os.RemoveAll(m.processDir(pid)))
			delete(m.processes, pid)
		}
	}
}

func (m *model) runs(h *holder) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.processes)), func(p process) bool { return p.owner == h })
}

func (m *model) stepExit() bool {
	if len(m.processes) == 0 {
		return false
	}
	pid := pick(m, slices.Sorted(maps.Keys(m.processes))...)
	m.note("process %d ends", pid)
	ended := m.processes[pid]
	m.endProcesses(func(p process) bool { return p == ended })
	return true
}

// disturb opens the window of those who have one of the devices, and ends processes whose group has gone.
func (m *model) disturb(devices ...npu.Address) {
	for _, h := range m.holders {
		if h.devices().Overlaps(devices) {
			h.window = open
		}
	}
	m.endProcesses(func(p process) bool {
		_, found := m.host.GroupOf(p.group)
		return !found
	})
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
		m.startProcess(process{group: number})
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
		taken = pick(m, m.stepPrepare, m.stepPrepare, m.stepRelease, m.stepRepair)()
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
	m.endProcesses(func(process) bool { return true })
	m.faults, m.faulty, m.loaded = sim.Faults{}, false, true
	clear(m.removed)
	clear(m.foreign)
	for _, h := range m.holders {
		h.served, h.window, h.spoiled[m.config.RunDir] = false, closed, true
	}
	m.start()
	return true
}
