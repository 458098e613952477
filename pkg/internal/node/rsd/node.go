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

// stamp changes when a group's node is made anew, even under the same name and number. Watching
// it notices changes to groups without running rbln-smi.
type stamp struct {
	Major   uint32 `json:"major"`
	Minor   uint32 `json:"minor"`
	Changed int64  `json:"changed"`
}

func (m *Manager) statNode(id int) (npu.Node, stamp, error) {
	node, changed, err := m.root.NodeChanged(nodePath(id))
	return node, stamp{node.Major, node.Minor, changed}, err
}

// awaitNode waits without the turn, so that a lagging node holds up only its own claim.
func (m *Manager) awaitNode(ctx context.Context, id int) (npu.Node, error) {
	var node npu.Node
	var s stamp
	var missing error
	err := wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, m.Patience, true, func(context.Context) (bool, error) {
		node, s, missing = m.statNode(id)
		return missing == nil, nil
	})
	if err != nil {
		return npu.Node{}, fmt.Errorf("RSD group %d was made, but its node did not appear; is udev running? %w", id, missing)
	}
	m.book.stamp(id, s)
	return node, nil
}

// Known returns the node of a group that Ensure made, if that node has not changed since.
// It runs no command.
func (m *Manager) Known(members npu.Set) (npu.Node, bool) {
	id, found := m.book.find(members)
	if !found {
		return npu.Node{}, false
	}
	node, s, err := m.statNode(id)
	return node, err == nil && s == m.book.get(id).Stamp
}

var groupNode = regexp.MustCompile(`^rsd([1-9][0-9]*)$`)

// StrayMark returns text that changes when a group that no holder has comes or goes, and is empty
// while there is none. It runs no command.
func (m *Manager) StrayMark() string {
	names, _ := m.root.List("/dev")
	var mark string
	for _, name := range names {
		if match := groupNode.FindStringSubmatch(name); match != nil {
			id, _ := strconv.Atoi(match[1])
			if state := m.book.get(id).State; state != live && state != unverified {
				_, s, _ := m.statNode(id)
				mark += fmt.Sprint(id, s)
			}
		}
	}
	return mark
}

// Suspect makes Known fail for a group until Ensure has verified it again.
func (m *Manager) Suspect(members npu.Set) {
	if id, found := m.book.find(members); found {
		m.book.stamp(id, stamp{})
	}
}
