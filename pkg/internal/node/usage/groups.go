package usage

import (
	"fmt"
	"slices"
	"strconv"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
)

// groupInUseError names the user of a group that no record has.
type groupInUseError struct {
	group rsd.Group
	user  string
	// suspected says that no user was seen, but a holder whose record was lost may have the group.
	suspected bool
}

func (e *groupInUseError) Error() string {
	if e.group.ID == 0 {
		return fmt.Sprintf("%s is in use by %s", e.group.Members, e.user)
	}
	return fmt.Sprintf("RSD group %d (%s) is in use by %s", e.group.ID, e.group.Members, e.user)
}

// LostHolderError says that a group may belong to a holder whose record was lost.
func LostHolderError(group rsd.Group) error {
	return &groupInUseError{group: group, user: "a holder whose ledger record was lost", suspected: true}
}

// NewGroupCheck returns the check that protects the groups that no record has. The check lists the host's processes
// and the other plugins' pods at most once.
func (c *Checker) NewGroupCheck() rsd.InUseCheck {
	users, otherPods := sync.OnceValues(c.Root.Users), sync.OnceValue(c.OtherPods)
	return func(group rsd.Group) error {
		user, ambiguous := c.findContextUser(group, users)
		if user != "" {
			return &groupInUseError{group: group, user: user}
		}
		if group.ID == 0 && !ambiguous {
			return nil // This is the usual case, so it is spared the list of processes.
		}
		nodes := c.Inventory.Snapshot().DeviceNodes(group.Members)
		if group.ID != 0 {
			if err := c.checkNoUnseenHolder(group, otherPods); err != nil {
				return err
			}
			if groupNode, err := c.Root.DeviceNode(group.NodePath()); err == nil {
				nodes = append(nodes, groupNode)
			}
		}
		all, err := users()
		for _, user := range all {
			if slices.ContainsFunc(nodes, user.Uses) {
				return &groupInUseError{group: group, user: user.String()}
			}
		}
		return err
	}
}

// checkNoUnseenHolder is for holders that need a group even while none of their processes runs.
func (c *Checker) checkNoUnseenHolder(group rsd.Group, otherPods func() map[string]string) error {
	if len(c.Lost.IDs()) > 0 {
		return LostHolderError(group)
	}
	for _, device := range c.Inventory.Snapshot().Devices {
		if group.Members.Has(device.Address) && otherPods()[device.Name] != "" {
			return &groupInUseError{group: group, user: otherPods()[device.Name]}
		}
	}
	return nil
}

// findContextUser finds a process that rbln-smi shows at work in the group.
//
// A context names its device by an index that may repeat in each group, which makes the context ambiguous. The group
// node that its process has open then decides. If the process cannot be seen, the context is blamed on this group,
// unless a holder's device explains it or this is the default group.
func (c *Checker) findContextUser(group rsd.Group, users func() ([]host.User, error)) (user string, ambiguous bool) {
	if len(group.Report.Contexts) == 0 {
		return "", false
	}
	held := ledger.HeldBy(c.Ledger.Records())
	isDefaultGroup := group.ID == 0
	for _, context := range group.Report.Contexts {
		var inside, outside, explained bool
		for _, device := range group.Report.Devices {
			if device.Index != context.Index {
				continue
			}
			if group.Members.Has(device.Address) {
				inside = true
				continue
			}
			outside = true
			inHoldersGroup := held.Has(device.Address) && device.Group > 0
			if isDefaultGroup || inHoldersGroup {
				explained = true
			}
		}
		if !inside {
			continue
		}
		if outside && (!explained || isDefaultGroup) {
			all, _ := users() // The caller lists the processes too, and reports the error.
			if i := slices.IndexFunc(all, func(u host.User) bool { return strconv.Itoa(u.PID) == context.PID }); i >= 0 {
				groupNode, err := c.Root.DeviceNode(group.NodePath())
				explained = err != nil || !all[i].Opens(groupNode)
			}
		}
		if !explained {
			return context.String(), false
		}
		ambiguous = true
	}
	return "", ambiguous
}
