package custody

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

// Idle returns an error while a process on the host has one of the record's groups, or while that cannot
// be told. It is the last word before a release that the kubelet did not ask for.
func (c *Custody) Idle(record ledger.Record) error {
	err := c.newIdleCheck().record(record)
	if inUse, found := errors.AsType[*inUseError](err); found && inUse.user.Container.IsWorkload() {
		c.Blocked(inUse.user.Container)
	}
	return err
}

type inUseError struct {
	devices npu.Set
	user    host.User
}

func (e *inUseError) Error() string {
	return fmt.Sprintf("%s is still in use by %s", e.devices, e.user)
}

// idleCheck looks for the users of groups and devices. It lists the host's processes at most once.
type idleCheck struct {
	groups   *rsd.Manager
	snapshot inventory.Snapshot
	users    func() ([]host.User, error)
}

func (c *Custody) newIdleCheck() idleCheck {
	return idleCheck{groups: c.groups, snapshot: c.Inventory.Snapshot(), users: sync.OnceValues(c.Root.Users)}
}

func (k idleCheck) record(record ledger.Record) error {
	for _, group := range record.Groups {
		if err := k.group(group); err != nil {
			return err
		}
	}
	return k.devices(record.Held().Without(record.Grouped()))
}

// group ignores a monitor that has the members open, unless the group's own node is not known.
func (k idleCheck) group(members npu.Set) error {
	groupNode, _ := k.groups.Known(members)
	if groupNode.Path == "" {
		return k.devices(members)
	}
	nodes := deviceNodes(k.snapshot, members)
	return k.noUser(members, func(user host.User) bool {
		// A container from before the group was made anew has another group node, and still has the members.
		return user.Uses(groupNode) || user.Container.IsWorkload() && slices.ContainsFunc(nodes, user.Uses)
	})
}

// groupNode asks only whether a process is in the group. A stale container that reaches one member is not,
// and must not keep the other members from the next holder.
func (k idleCheck) groupNode(members npu.Set) error {
	node, _ := k.groups.Known(members)
	if node.Path == "" {
		return k.devices(members)
	}
	return k.noUser(members, func(user host.User) bool { return user.Uses(node) })
}

func (k idleCheck) devices(addresses npu.Set) error {
	if len(addresses) == 0 {
		return nil
	}
	for _, device := range k.snapshot.Devices {
		// A device that the driver does not have can have no user. One that it has, with no known number, can.
		if addresses.Has(device.Address) && device.IsUp() && device.Node.Path == "" {
			return fmt.Errorf("cannot tell whether %s is in use: %s", device.Address.Name(), device.Problem)
		}
	}
	nodes := deviceNodes(k.snapshot, addresses)
	return k.noUser(addresses, func(user host.User) bool { return slices.ContainsFunc(nodes, user.Uses) })
}

func (k idleCheck) noUser(addresses npu.Set, uses func(host.User) bool) error {
	users, err := k.users()
	if i := slices.IndexFunc(users, uses); i >= 0 {
		return &inUseError{addresses, users[i]}
	}
	return err
}
