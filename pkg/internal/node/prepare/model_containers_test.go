package prepare

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// process is a running container, in a pod of its own. Without owners it is an administrator's.
type process struct {
	runtimetest.Container
	owners []*holder
	// chips are those that it asked for, and nodes and group the numbers that it was given.
	chips npu.Set
	nodes []sim.Number
	group sim.Number
	// hidden says that the cluster does not tell the agent of its pod, as after a deletion by force.
	hidden bool
	// disturbed says that the hardware or an administrator has changed one of its chips or its group.
	disturbed bool
}

func (p *process) belongsTo(h *holder) bool { return slices.Contains(p.owners, h) }

// own returns the chips of its pod.
func (p *process) own() (chips npu.Set) {
	for _, owner := range p.owners {
		chips = chips.Union(owner.AllDevices())
	}
	return chips
}

// watched returns the chips to which its pod has admin access.
func (p *process) watched() (chips npu.Set) {
	for _, owner := range p.owners {
		chips = chips.Union(owner.AllDevices().Without(owner.ExclusiveDevices()))
	}
	return chips
}

// reaches returns the chips that its nodes lead to now.
func (p *process) reaches(v view) (chips npu.Set) {
	for _, number := range p.nodes {
		if address, exists := v.npus[number]; exists {
			chips = chips.Union(npu.Set{address})
		}
	}
	return chips
}

// isSound reports whether it has exactly the chips that it asked for, in a group of exactly those.
func (p *process) isSound(v view) bool {
	return p.reaches(v).Equal(p.chips) && v.groups[p.group].Equal(p.chips)
}

func (m *model) newProcess(nodes ...npu.DeviceNode) *process {
	m.serial++
	spec := runtimetest.NewSpec(strconv.Itoa(m.serial), "main", nodes...)
	return &process{Container: runtimetest.Container{Root: m.host.Root(), PID: m.serial, Spec: spec}}
}

// startAdministratorsProcess starts a container that has nothing but a group.
func (m *model) startAdministratorsProcess(group sim.Number) {
	p := m.newProcess(npu.DeviceNode{Path: npu.GroupPath, Major: group.Major, Minor: group.Minor})
	m.note("  process %d starts in the group %s", p.PID, group)
	m.must(p.Create())
	p.group, m.processes[p.PID] = group, p
}

// stepImitate has a container with no NPU make a /dev/rsd0 with a group's number. The model then forgets it,
// so every check demands that it has no effect.
func (m *model) stepImitate() bool {
	groups := slices.Sorted(maps.Keys(m.host.Groups()))
	if len(groups) == 0 {
		return false
	}
	number, _ := m.host.GroupNumber(pick(m, groups...))
	p := m.newProcess()
	m.note("process %d imitates a user of the group %s", p.PID, number)
	dev := filepath.Join(p.ProcessDir(), "root/dev")
	m.must(errors.Join(p.Create(), os.MkdirAll(dev, 0o755)))
	m.must(unix.Mknod(dev+"/rsd0", unix.S_IFCHR|0o666, int(unix.Mkdev(number.Major, number.Minor))))
	m.imitators = append(m.imitators, p)
	return true
}

// claimsOf returns a tenant's prepared claims, in the order of their IDs.
func (m *model) claimsOf(tenant string) (claims []*holder) {
	for _, record := range m.c.Records() {
		if h := m.holder(record.ID); h.granted && h.Kind == v1alpha1.HolderClaim && h.Namespace == tenant && len(h.ExclusiveDevices()) > 0 {
			claims = append(claims, h)
		}
	}
	return claims
}

// stepStart starts a container with any chips of one tenant's claims, as a restart or a later pod does.
// The kubelet tells the agent of neither.
func (m *model) stepStart() bool {
	var held npu.Set
	var groups []npu.Set
	for _, claim := range m.claimsOf(pick(m, tenants...)) {
		held, groups = held.Union(claim.ExclusiveDevices()), append(groups, claim.Groups...)
	}
	if len(held) == 0 {
		return false
	}
	chips := m.some(held, 4)
	if len(groups) > 0 && !m.oneIn(3) {
		chips = pick(m, groups...)
	}
	m.startWithClaims(chips)
	return true
}

// startWithClaims has the real CDI library and the hook decide whether a container with these chips starts.
func (m *model) startWithClaims(chips npu.Set) {
	p, due := m.newProcess(), m.healthy().Contains(chips)
	var ids []string
	for _, address := range chips {
		i := slices.IndexFunc(m.holders, func(h *holder) bool {
			return h.granted && h.Kind == v1alpha1.HolderClaim && h.ExclusiveDevices().Has(address)
		})
		if i < 0 {
			return // the other claim of the group is not prepared
		}
		owner := m.holders[i]
		due = due && owner.served && owner.window == closed && owner.HasGroup(chips) && !owner.IsClosed(chips)
		p.owners, ids = append(p.owners, owner), append(ids, cdi.Device{Address: address}.ID(owner.ID, 0))
	}
	cache, err := cdilib.NewCache(cdilib.WithSpecDirs(m.config.CDIDir), cdilib.WithAutoRefresh(false))
	if err == nil {
		_, err = cache.InjectDevices(p.Spec, ids...)
	}
	if err == nil {
		err = p.Start()
	}
	m.note("start process %d with %s = %v", p.PID, chips, err)
	switch {
	case err == nil:
		m.counts["started a container"]++
		m.run(p, chips)
	case due:
		m.fail("a sound container was refused: %v", err)
	default:
		m.counts["refused a container"]++
	}
}

// startWithLimits starts the container that the device plugin has just been asked about.
func (m *model) startWithLimits(h *holder) {
	node := func(path, containerPath string) npu.DeviceNode {
		number := numberOf(path)
		return npu.DeviceNode{Path: containerPath, Major: number.Major, Minor: number.Minor}
	}
	nodes := []npu.DeviceNode{node(m.c.Injector.Links.Group(h.ID), npu.GroupPath)}
	for _, address := range h.ExclusiveDevices() {
		nodes = append(nodes, node(m.c.Injector.Links.Device(h.ID, address), m.device(address).Node))
	}
	p := m.newProcess(nodes...)
	m.note("  process %d starts", p.PID)
	p.owners = []*holder{h}
	m.must(p.Create())
	m.run(p, h.ExclusiveDevices())
}

// run checks a container that has started, and keeps it running.
func (m *model) run(p *process, chips npu.Set) {
	for _, device := range p.Spec.Linux.Devices {
		number := sim.Number{Major: uint32(device.Major), Minor: uint32(device.Minor)}
		if device.Path == npu.GroupPath {
			p.group = number
		} else {
			p.nodes = append(p.nodes, number)
		}
	}
	p.chips, p.hidden = chips, m.oneIn(8)
	v := m.look()
	if !p.isSound(v) || !m.healthy().Contains(chips) {
		m.fail("process %d started with [%s] in a group of [%s]; the healthy chips are %s", p.PID, p.reaches(v), v.groups[p.group], m.healthy())
	}
	m.processes[p.PID] = p
}

func (m *model) endProcesses(which func(*process) bool) {
	for pid, p := range m.processes {
		if which(p) {
			m.must(p.Stop())
			delete(m.processes, pid)
		}
	}
}

func (m *model) runs(h *holder) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.processes)), func(p *process) bool { return p.belongsTo(h) })
}

// canUseItsChips reports whether a container of the holder runs and still reaches a chip of its own, or its group.
func (m *model) canUseItsChips(h *holder) bool {
	v := m.look()
	for _, p := range m.processes {
		if p.belongsTo(h) && (p.reaches(v).Overlaps(h.ExclusiveDevices()) || v.groups[p.group].Equal(h.ExclusiveDevices())) {
			return true
		}
	}
	return false
}

// disown leaves the containers of a holder running, as those of a pod that was deleted by force.
func (m *model) disown(h *holder) {
	for _, p := range m.processes {
		if p.belongsTo(h) {
			p.owners, p.hidden = nil, true
		}
	}
}

func (m *model) stepExit() bool {
	if len(m.processes) == 0 {
		return false
	}
	ended := m.processes[pick(m, slices.Sorted(maps.Keys(m.processes))...)]
	m.note("process %d ends", ended.PID)
	m.endProcesses(func(p *process) bool { return p == ended })
	return true
}

// podDevices is what the cluster tells the agent.
func (m *model) podDevices(uid string) (npu.Set, bool) {
	pid, _ := strconv.Atoi(uid)
	if p := m.processes[pid]; p != nil && !p.hidden && len(p.owners) > 0 {
		return p.own(), true
	}
	return nil, false
}

// kill is the agent's way to stop a container.
func (m *model) kill(user host.User) (killed bool, err error) {
	p := m.processes[user.PID]
	if m.runner.dead() {
		return false, errors.New("the agent is dead")
	} else if p == nil {
		return false, nil
	}
	if p.isSound(m.look()) {
		m.fail("the agent stopped process %d, which was sound", p.PID)
	}
	m.counts["stopped a stale container"]++
	m.endProcesses(func(other *process) bool { return other == p })
	return true, nil
}

// checkNoStaleContainers runs after a repair.
func (m *model) checkNoStaleContainers() {
	v := m.look()
	for _, p := range m.processes {
		if p.hidden || len(p.owners) == 0 {
			continue
		}
		if others := p.reaches(v).Without(p.own()); len(others) > 0 {
			m.fail("process %d still reaches %s, which is not its pod's", p.PID, others)
		}
		if !m.faulty && m.healthy().Contains(p.own()) && !v.groups[p.group].Equal(p.chips) {
			m.fail("process %d still runs with a group of [%s], and a restart would cure it", p.PID, v.groups[p.group])
		}
	}
}

// reachedByOthers reports whether a container that is not the holder's can reach any of the chips.
func (m *model) reachedByOthers(h *holder, chips npu.Set) bool {
	v := m.look()
	for _, p := range m.processes {
		// A pod with admin access to a chip may reach it, if the agent knows that it has.
		reaches := p.reaches(v)
		if !p.hidden {
			reaches = reaches.Without(p.watched())
		}
		if !p.belongsTo(h) && reaches.Overlaps(chips) {
			return true
		}
	}
	return false
}

// stepRegroup asks for any other grouping of a tenant's chips. That covers the end of an init container,
// a pod that combines claims differently, and a claim that has left a group.
func (m *model) stepRegroup() bool {
	claims := m.claimsOf(pick(m, tenants...))
	var records []ledger.Record
	for _, claim := range claims {
		record, _ := m.c.Record(claim.ID)
		records = append(records, record)
	}
	// An agent that has the pods to plan for also audits its lost records.
	if len(records) == 0 || slices.ContainsFunc(m.holders, func(h *holder) bool { return h.lost }) {
		return false
	}
	var wanted Grouping
	for rest := ledger.HeldBy(records); len(rest) > 0; {
		group := m.some(rest, 4)
		wanted.Groups, rest = append(wanted.Groups, group), rest.Without(group)
	}
	if m.oneIn(2) {
		m.note("the tenant's containers end")
		m.endProcesses(func(p *process) bool { return slices.ContainsFunc(claims, p.belongsTo) })
	}
	unhindered := true
	for _, claim := range claims {
		// Another tenant's claim, or one whose prepare has not finished, takes no part and may have a group in common with these.
		sharesWithOther := slices.ContainsFunc(m.holders, func(h *holder) bool {
			if !h.granted {
				return h.devices().Overlaps(claim.devices())
			}
			return !slices.Contains(claims, h) && h.Grouped().Overlaps(claim.devices())
		})
		unhindered = unhindered && !sharesWithOther && m.servable(claim) && claim.served && claim.window == closed && !m.runs(claim) && !m.reachedByOthers(claim, claim.ExclusiveDevices())
	}
	m.note("regroup as %v", wanted.Groups)
	err := m.c.Regroup(m.t.Context(), records, wanted)
	m.settle()
	m.note("  = %v", err)
	for _, claim := range claims {
		claim.regrouped = true
	}
	if m.runner.dead() {
		return true
	}
	m.followRegrouping()
	for _, claim := range claims {
		if unhindered && (!sameGrouping(claim.Record, wanted.Apply(claim.Record)) || m.resolve(claim, m.look()) != nil) {
			m.fail("%s has the groups %v with nothing in the way: %v", claim.ID, claim.Groups, errors.Join(err, m.resolve(claim, m.look())))
		}
	}
	m.counts[fmt.Sprintf("regrouped with nothing in the way: %t", unhindered)]++
	return true
}

// followRegrouping takes over the groups that the agent has come to, which running containers may have held back.
func (m *model) followRegrouping() {
	for _, h := range m.holders {
		if record, found := m.c.Record(h.ID); found && h.regrouped {
			h.Record, h.served = record, false
		}
		h.regrouped = false
	}
}
