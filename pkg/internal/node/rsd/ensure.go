package rsd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// errUnverified marks a change that the read after it did not show. Another attempt may work.
var errUnverified = errors.New("the driver did not make the change")

// Ensure makes the devices one group with no other member, and returns the group's node.
// Repeating it changes nothing.
func (m *Manager) Ensure(ctx context.Context, members npu.Set, checkNotInUse InUseCheck) (npu.DeviceNode, error) {
	var id int
	var err error
	for range attempts {
		// The lock is released between attempts, so that a claim that keeps failing does not block the others.
		id, err = m.ensureOnce(ctx, members, checkNotInUse)
		if !errors.Is(err, errUnverified) || errors.Is(err, smi.ErrTimeout) {
			break
		}
	}
	if err != nil {
		return npu.DeviceNode{}, fmt.Errorf("make an RSD group of %s: %w", members, err)
	}
	return m.awaitNode(ctx, id)
}

// ensureOnce makes one attempt under the lock. It reuses a group with exactly these members, or else destroys the
// groups that are in the way and creates a new one. It returns the group's ID.
func (m *Manager) ensureOnce(ctx context.Context, members npu.Set, checkNotInUse InUseCheck) (int, error) {
	unlock, err := m.lock(ctx)
	if err != nil {
		return 0, err
	}
	defer unlock()
	// From here on a caller that gives up must not leave a change unverified.
	ctx = context.WithoutCancel(ctx)
	report, err := m.read(ctx)
	if err != nil {
		return 0, err
	}
	ungrouped, err := inDefaultGroup(report, members)
	if err != nil {
		return 0, err
	}
	trusted := m.consumeTrust(members)
	groups := report.Groups()
	var conflicting []int
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		group, ours := Group{id, groups[id], report}, m.store.get(id)
		recordedForMembers := ours.Members.Equal(members)
		switch {
		case group.Members.Equal(members):
			alreadyOurs := ours.State == live && recordedForMembers
			if !trusted && !alreadyOurs {
				if err := checkNotInUse(group); err != nil {
					return 0, err
				}
			}
			return id, m.store.set(id, members, live)
		case group.Members.Overlaps(members):
			// The group's node may look intact, and no container may be given that node if the change below fails.
			m.Invalidate(members)
			if err := checkNotInUse(group); err != nil {
				return 0, err
			}
			conflicting = append(conflicting, id)
		case ours.State == unverified && recordedForMembers && checkNotInUse(group) == nil:
			// An earlier attempt for these members made this group, and caught other devices instead.
			conflicting = append(conflicting, id)
		}
	}
	if len(ungrouped) > 0 {
		if err := checkNotInUse(Group{0, addresses(ungrouped), report}); err != nil {
			return 0, err
		}
	}
	if len(conflicting) > 0 {
		report, err = m.destroy(ctx, conflicting)
		if err != nil {
			return 0, err
		}
	}
	return m.create(ctx, report, members)
}

// inDefaultGroup returns the members that are in group 0. It fails if rbln-smi does not give a member's group.
func inDefaultGroup(report smi.Report, members npu.Set) ([]smi.Device, error) {
	var devices []smi.Device
	for _, address := range members {
		device, listed := report.Device(address)
		if !listed || device.Group == smi.Unknown {
			return nil, fmt.Errorf("rbln-smi does not say which group %s is in", address.Name())
		}
		if device.Group == 0 {
			devices = append(devices, device)
		}
	}
	return devices, nil
}

func addresses(devices []smi.Device) npu.Set {
	set := make(npu.Set, len(devices))
	for i, device := range devices {
		set[i] = device.Address
	}
	return set
}

func (m *Manager) create(ctx context.Context, report smi.Report, members npu.Set) (int, error) {
	devices, err := inDefaultGroup(report, members)
	if err != nil {
		return 0, err
	}
	if len(devices) < len(members) {
		return 0, fmt.Errorf("%w: something else is changing groups", errUnverified)
	}
	dialect, err := m.Dialect(ctx)
	if err != nil {
		return 0, err
	}
	id, err := m.pickID(report.Groups(), members)
	if err != nil {
		return 0, err
	}
	// The group is recorded before it is created, so that after a crash a group with wrong members is known as
	// ours.
	if err := m.store.set(id, members, unverified); err != nil {
		return 0, err
	}
	m.readAt = time.Time{}
	changeErr := m.client.CreateGroup(ctx, dialect, id, devices)
	report, err = m.read(ctx)
	if err != nil {
		return 0, err
	}
	made := report.Groups()[id]
	if made.Equal(members) {
		klog.FromContext(ctx).Info("Created RSD group", "group", id, "devices", members.Names())
		return id, m.store.set(id, members, live)
	}
	// The command may have failed because the driver was replaced by one with another dialect.
	m.ForgetDialect()
	refused := changeErr != nil && !errors.Is(changeErr, smi.ErrTimeout)
	if len(made) == 0 || refused {
		// Either nothing was made or another program took the ID first, so the group is not ours.
		m.store.forget(id)
	}
	if changeErr != nil {
		return 0, fmt.Errorf("%w: %w", errUnverified, changeErr)
	}
	return 0, fmt.Errorf("%w: group %d has the members [%s]", errUnverified, id, made)
}

// pickID prefers the ID that the same members had, which their running containers still point at.
// Otherwise it avoids other holders' IDs, IDs that would bring a container's dangling node back to life, and IDs whose old node
// could be mistaken for the new one.
func (m *Manager) pickID(existing map[int]npu.Set, members npu.Set) (int, error) {
	if id, found := m.store.find(members); found && existing[id] == nil {
		return id, nil
	}
	firstWithOldNode := 0
	for id := 1; id <= maxGroupID; id++ {
		if existing[id] != nil || m.store.get(id).State == live || m.wouldRevive(id) {
			continue
		}
		if !m.root.Exists(nodePath(id)) {
			return id, nil
		}
		if firstWithOldNode == 0 {
			firstWithOldNode = id
		}
	}
	if firstWithOldNode != 0 {
		return firstWithOldNode, nil
	}
	return 0, fmt.Errorf("all %d group IDs are taken: destroy unused groups with rbln-smi group -d", maxGroupID)
}

// wouldRevive reports whether a new group with that ID is likely to get the number of a dangling node, as it does from a
// driver that takes the ID for the minor number. That node's container could then use the new group's chips.
func (m *Manager) wouldRevive(id int) bool {
	return slices.ContainsFunc(m.DanglingNodes(), func(node npu.DeviceNode) bool { return int(node.Minor) == id })
}

func (m *Manager) destroy(ctx context.Context, ids []int) (smi.Report, error) {
	m.readAt = time.Time{}
	changeErr := m.client.DestroyGroups(ctx, ids)
	report, err := m.read(ctx)
	if err != nil {
		return report, err
	}
	groups := report.Groups()
	for _, id := range ids {
		if groups[id] != nil {
			err = errors.Join(fmt.Errorf("%w: RSD group %d is still there", errUnverified, id), changeErr)
			continue
		}
		m.store.forget(id)
		klog.FromContext(ctx).Info("Destroyed RSD group", "group", id)
	}
	return report, err
}
