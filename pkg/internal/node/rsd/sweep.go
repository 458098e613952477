package rsd

import (
	"context"
	"maps"
	"slices"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Sweep destroys the groups that we made and that no holder wants any more, unless the guard
// objects. It runs no command if there are none. wanted is asked with the turn held, so a group
// that a new holder has just been recorded for is kept.
func (m *Manager) Sweep(ctx context.Context, wanted func() []npu.Set, guard Guard) error {
	if len(m.unwanted(wanted())) == 0 {
		return nil
	}
	unlock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	ctx = context.WithoutCancel(ctx)
	unwanted := m.unwanted(wanted())
	if len(unwanted) == 0 {
		return nil
	}
	for id, n := range unwanted {
		if n.State == live {
			_ = m.book.set(id, n.Members, released) // memory has it even if the file does not
		}
	}
	report, err := m.read(ctx)
	if err != nil {
		return err
	}
	groups := report.Groups()
	var doomed []int
	for _, id := range slices.Sorted(maps.Keys(unwanted)) {
		switch n := unwanted[id]; {
		case groups[id] == nil, n.State != unverified && !n.Members.Contains(groups[id]):
			m.book.forget(id) // gone, or replaced by someone else's
		case guard(Group{id, groups[id], report}) == nil:
			doomed = append(doomed, id)
		}
	}
	if len(doomed) > 0 {
		_, err = m.destroy(ctx, doomed)
	}
	return err
}

// Forget drops the notes on groups that no holder wants, for when the driver has gone and taken
// every group with it.
func (m *Manager) Forget(wanted []npu.Set) {
	for id := range m.unwanted(wanted) {
		m.book.forget(id)
	}
}

func (m *Manager) unwanted(wanted []npu.Set) map[int]note {
	notes := m.book.all()
	maps.DeleteFunc(notes, func(_ int, n note) bool {
		return n.State != released && slices.ContainsFunc(wanted, n.Members.Equal)
	})
	return notes
}

// Strays lists the groups that no holder has: other people's, and leftovers. A device of the default
// group that may have a process at work is listed as a group of its own.
func (m *Manager) Strays(ctx context.Context) ([]Group, error) {
	unlock, err := m.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	report, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	groups := report.Groups()
	var strays []Group
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		if n := m.book.get(id); n.State != live || !n.Members.Contains(groups[id]) {
			strays = append(strays, Group{id, groups[id], report})
		}
	}
	for _, device := range report.Devices {
		if device.Group == 0 && slices.ContainsFunc(report.Contexts, func(c smi.Context) bool { return c.Index == device.Index }) {
			strays = append(strays, Group{0, npu.Set{device.Address}, report})
		}
	}
	return strays, nil
}
