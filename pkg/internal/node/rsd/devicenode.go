package rsd

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/npu"
)

// stamp identifies a group's device node. It changes when the node is recreated, even with the same name and
// number, so comparing stamps reveals a changed group without running rbln-smi.
type stamp struct {
	Major   uint32 `json:"major"`
	Minor   uint32 `json:"minor"`
	Changed int64  `json:"changed"`
}

func (m *Manager) statNode(id int) (npu.DeviceNode, stamp, error) {
	node, changed, err := m.root.DeviceNodeChanged(nodePath(id))
	return node, stamp{node.Major, node.Minor, changed}, err
}

// awaitNode waits for a group's device node to appear. It runs without the lock, so that a slow node delays only
// its own claim.
func (m *Manager) awaitNode(ctx context.Context, id int) (npu.DeviceNode, error) {
	var node npu.DeviceNode
	var s stamp
	var missing error
	const interval = 2 * time.Millisecond
	err := wait.PollUntilContextTimeout(ctx, interval, m.NodeTimeout, true, func(context.Context) (bool, error) {
		node, s, missing = m.statNode(id)
		return missing == nil, nil
	})
	if err != nil {
		return npu.DeviceNode{}, fmt.Errorf("RSD group %d was made, but its node did not appear; is udev running? %w",
			id, missing)
	}
	m.store.stamp(id, s)
	return node, nil
}

// Known returns the node of a group that Ensure made, if that node has not changed since.
// It runs no command.
func (m *Manager) Known(members npu.Set) (npu.DeviceNode, bool) {
	id, found := m.store.find(members)
	if !found {
		return npu.DeviceNode{}, false
	}
	node, s, err := m.statNode(id)
	return node, err == nil && s == m.store.get(id).Stamp
}

var groupNode = regexp.MustCompile(`^rsd([1-9][0-9]*)$`)

// Nodes returns the device nodes of all the host's groups, the default one included. It runs no command.
func (m *Manager) Nodes() (nodes []npu.DeviceNode) {
	names, _ := m.root.List("/dev")
	for _, name := range names {
		if name != "rsd0" && !groupNode.MatchString(name) {
			continue
		}
		if node, err := m.root.DeviceNode("/dev/" + name); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// ForeignGroupsFingerprint returns a fingerprint of the groups that no holder has, which is empty while there are none. It runs no
// command, so a caller can use it to decide whether [Manager.ForeignGroups] is worth calling.
func (m *Manager) ForeignGroupsFingerprint() string {
	names, _ := m.root.List("/dev")
	var mark string
	for _, name := range names {
		match := groupNode.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		id, _ := strconv.Atoi(match[1])
		state := m.store.get(id).State
		if state != live && state != unverified {
			_, s, _ := m.statNode(id)
			mark += fmt.Sprint(id, s)
		}
	}
	return mark
}

// Invalidate makes Known fail for a group until Ensure has verified it again.
func (m *Manager) Invalidate(members npu.Set) {
	if id, found := m.store.find(members); found {
		m.store.stamp(id, stamp{})
	}
}
