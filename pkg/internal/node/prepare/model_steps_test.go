package prepare

import (
	"context"
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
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
		{14, m.stepStart}, {8, m.stepRegroup}, {2, m.stepSwap}, {1, m.stepImitate},
	}
	total := 0
	for _, step := range steps {
		total += step.weight
	}
	for n := m.rand.IntN(total); ; steps = steps[1:] {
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
		free = free.Without(h.ExclusiveDevices().Union(h.Grouped()))
	}
	return free
}

func (m *model) newHolder(kind v1alpha1.HolderKind, held, admin npu.Set, groups ...npu.Set) *holder {
	m.serial++
	h := &holder{Record: ledger.Record{Kind: kind, ID: fmt.Sprint("claim", m.serial), Namespace: m.tenant, Groups: groups}, spoiled: map[string]bool{}}
	if kind == v1alpha1.HolderPod {
		h.ID = ledger.PodID(held)
	}
	if known := m.holder(h.ID); known != nil {
		return known
	}
	for _, address := range held.Union(admin) {
		h.Devices = append(h.Devices, ledger.AllocatedDevice{Address: address, Request: "npu", Admin: !held.Has(address)})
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
	m.tenant = pick(m, tenants...)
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
		m.endProcesses(func(p *process) bool { return p.belongsTo(earlier) })
	}
	set := m.some(earlier.ExclusiveDevices(), 2).Union(m.some(m.free(), 1))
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
		m.handOver(h, m.c.PrepareContainer)
	} else {
		m.handOver(h, m.c.Prepare)
	}
}

// crossesTheUnknowable reports whether h wants devices of a holder that has lost both copies of its
// record and has no group of its own to show for them. Only the cluster keeps such holders apart.
func (m *model) crossesTheUnknowable(h *holder) bool {
	return slices.ContainsFunc(m.holders, func(lost *holder) bool {
		shares := func(other *holder) bool {
			return other != lost && other != h && other.Grouped().Overlaps(lost.Grouped())
		}
		regrouping := len(lost.startable()) < len(lost.Devices)
		return lost != h && lost.lost && lost.ExclusiveDevices().Union(lost.Grouped()).Overlaps(h.Grouped()) &&
			(!lost.served || regrouping || lost.window != closed || slices.ContainsFunc(m.holders, shares))
	})
}

func (m *model) handOver(h *holder, call func(context.Context, ledger.Record) error) {
	_, existed := m.c.Record(h.ID)
	conflict, wasGranted := m.inConflict(h), h.granted
	due := !conflict && !h.lost && m.servable(h) && !m.reachedByOthers(h, h.ExclusiveDevices()) && (h.Kind != v1alpha1.HolderPod || !m.runs(h))
	m.note("prepare %s: holds %v, sees %v, groups %v", h.ID, []npu.Address(h.ExclusiveDevices()), []npu.Address(h.AllDevices()), h.Groups)
	// A caller that gives up early spares a refusal most of its tries.
	ctx, cancel := context.WithTimeout(m.t.Context(), m.config.Timeouts.DeviceReady/100)
	defer cancel()
	err := call(ctx, h.Record)
	m.settle()
	m.note("  = %v", err)
	for _, earlier := range slices.Clone(m.holders) {
		// The kubelet gives a container's devices to another only when it has done with the first.
		if earlier != h && h.Kind == v1alpha1.HolderPod && earlier.Kind == h.Kind && earlier.ExclusiveDevices().Overlaps(h.ExclusiveDevices()) && !m.canUseItsChips(earlier) && !earlier.lost {
			if _, found := m.c.Record(earlier.ID); !found && earlier.granted {
				m.disown(earlier)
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
		if !h.ExclusiveDevices().Equal(h.Grouped()) {
			m.counts["shared a group"]++
		}
		h.granted, h.served, h.window = true, true, closed
		m.check()
		if !existed && !wasGranted && m.reachedByOthers(h, h.ExclusiveDevices()) {
			m.fail("%s was given a chip that another container can reach", h.ID)
		}
		if m.runs(h) || m.oneIn(4) {
			return
		}
		if h.Kind == v1alpha1.HolderPod {
			m.startWithLimits(h)
			return
		}
		for _, group := range h.Groups {
			m.startWithClaims(group)
		}
		return
	case due:
		m.fail("%s was refused with nothing in the way: %v", h.ID, err)
	case conflict:
		m.counts["refused a conflict"]++
	default:
		m.counts["refused for a fault or a user"]++
	}
	if !existed && !h.granted && !slices.Contains(m.c.LostRecords(), h.ID) && !recorded {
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
	m.endProcesses(func(p *process) bool { return p.belongsTo(h) })
	h.granted, h.served, h.lost = false, false, false
	m.must(m.c.Unprepare(m.t.Context(), h.ID))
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
	due := len(m.c.LostRecords()) > 0
	m.audit()
	return due
}

// audit settles doubts as the two APIs do, from what the cluster knows.
func (m *model) audit() {
	for _, id := range m.c.LostRecords() {
		m.note("audit %s", id)
		switch h := m.holder(id); {
		case h == nil:
			m.must(m.c.Unprepare(m.t.Context(), id))
			m.settle()
		case h.granted:
			m.handOver(h, m.c.Prepare)
		default:
			m.release(h)
		}
	}
}
