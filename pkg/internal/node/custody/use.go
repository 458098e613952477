package custody

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

const lostHolder = "a holder whose ledger record was lost"

// busyGroup is a guard's objection.
type busyGroup struct {
	group rsd.Group
	user  string
	// doubt says that the user is only suspected.
	doubt bool
}

func (b *busyGroup) Error() string {
	if b.group.ID == 0 {
		return fmt.Sprintf("%s is in use by %s", b.group.Members, b.user)
	}
	return fmt.Sprintf("RSD group %d (%s) is in use by %s", b.group.ID, b.group.Members, b.user)
}

// guard protects groups that no record has. It lists the host's processes and pods at most once.
func (c *Custody) guard() rsd.Guard {
	users, otherPods := sync.OnceValues(c.Root.Users), sync.OnceValue(c.OtherPods)
	return func(group rsd.Group) error {
		user, ambiguous := c.contextUser(group, users)
		if user != "" {
			return &busyGroup{group: group, user: user}
		}
		nodes := deviceNodes(c.Inventory.Snapshot(), group.Members)
		switch {
		case group.ID == 0 && !ambiguous:
			return nil // the usual case, which is spared the list of processes
		case group.ID == 0:
		case len(c.Doubts()) > 0:
			return &busyGroup{group: group, user: lostHolder, doubt: true}
		default:
			for _, device := range c.Inventory.Snapshot().Devices {
				if group.Members.Has(device.Address) && otherPods()[device.Name] != "" {
					return &busyGroup{group: group, user: otherPods()[device.Name]}
				}
			}
			if node, err := c.Root.Node(group.NodePath()); err == nil {
				nodes = append(nodes, node)
			}
		}
		user, err := findUser(users, nodes)
		if user != "" {
			return &busyGroup{group: group, user: user}
		}
		return err
	}
}

// clearOfDoubt refuses devices that a lost record may have, before a new record is written. The guard
// would refuse them later, but a crash in between would leave the new record in the lost one's way.
func (c *Custody) clearOfDoubt(ctx context.Context, record ledger.Record) error {
	if len(c.Doubts()) == 0 || len(record.Groups) == 0 {
		return nil
	}
	// The sweep destroys nothing while there is a doubt, but marks the groups that no record has.
	if err := c.sweep(ctx, nil); err != nil {
		return err
	}
	groups, err := c.groups.Strays(ctx)
	for _, group := range groups {
		if group.ID != 0 && group.Members.Overlaps(record.Grouped()) {
			return &busyGroup{group: group, user: lostHolder, doubt: true}
		}
	}
	return err
}

// contextUser finds a process that rbln-smi shows at work in the group. A context names its device by
// an index that may repeat in each group. For such an ambiguous one, the group node that its process
// has open decides. If the process cannot be seen, it is blamed on this group unless a holder's device
// explains it or this is the default group.
func (c *Custody) contextUser(group rsd.Group, users func() ([]host.User, error)) (user string, ambiguous bool) {
	if len(group.Report.Contexts) == 0 {
		return "", false
	}
	held := ledger.HeldBy(c.ledger.Records())
	for _, context := range group.Report.Contexts {
		var inside, outside, explained bool
		for _, device := range group.Report.Devices {
			switch {
			case device.Index != context.Index:
			case group.Members.Has(device.Address):
				inside = true
			default:
				outside, explained = true, explained || group.ID == 0 || held.Has(device.Address) && device.Group > 0
			}
		}
		if inside && outside && (!explained || group.ID == 0) {
			all, _ := users() // the caller meets the error again
			if i := slices.IndexFunc(all, func(u host.User) bool { return strconv.Itoa(u.PID) == context.PID }); i >= 0 {
				node, err := c.Root.Node(group.NodePath())
				explained = err != nil || !all[i].Opens(node)
			}
		}
		if inside && !explained {
			return context.String(), false
		}
		ambiguous = ambiguous || inside
	}
	return "", ambiguous
}

func deviceNodes(snapshot inventory.Snapshot, addresses npu.Set) []npu.Node {
	var nodes []npu.Node
	for _, device := range snapshot.Devices {
		if addresses.Has(device.Address) && device.Node.Path != "" {
			nodes = append(nodes, device.Node)
		}
	}
	return nodes
}

func findUser(list func() ([]host.User, error), nodes []npu.Node) (string, error) {
	users, err := list()
	for _, user := range users {
		if slices.ContainsFunc(nodes, user.Uses) {
			return user.String(), nil
		}
	}
	return "", err
}
