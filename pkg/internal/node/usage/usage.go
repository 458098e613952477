// Package usage answers the question "who on this host uses this device?".
//
// [Checker] answers it once, before devices change hands or a group is deleted. [Monitor] keeps a list of the foreign
// users, so that their devices are not published. [Containers] stops the containers whose device nodes have gone stale.
// [CheckUnbind], [ModuleUsers] and [ByDevice] need no ledger, and serve a change of driver and the preflight check.
package usage

import (
	"fmt"
	"slices"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

// Checker looks for the users of devices and groups. It has no state of its own.
type Checker struct {
	Root      host.Root
	Inventory *inventory.Inventory
	Groups    *rsd.Manager
	Ledger    *ledger.Ledger
	Lost      *ledger.LostRecords
	// OtherPods returns the pods that have devices from another plugin, by rblnN name.
	OtherPods func() map[string]string
}

// InUseError names a process that uses some devices.
type InUseError struct {
	Devices npu.Set
	User    host.User
}

func (e *InUseError) Error() string {
	return fmt.Sprintf("%s is still in use by %s", e.Devices, e.User)
}

// Scan is one listing of the host's processes, made when it is first needed. Each of its checks returns an
// [InUseError] for a user, and another error if it cannot tell.
type Scan struct {
	groups   *rsd.Manager
	snapshot inventory.Snapshot
	users    func() ([]host.User, error)
}

// NewScan returns a Scan, which may serve several checks.
func (c *Checker) NewScan() Scan {
	return Scan{groups: c.Groups, snapshot: c.Inventory.Snapshot(), users: sync.OnceValues(c.Root.Users)}
}

// CheckRecord looks for a user of any of a record's groups and devices.
func (s Scan) CheckRecord(record ledger.Record) error {
	for _, group := range record.Groups {
		if err := s.CheckGroup(group); err != nil {
			return err
		}
	}
	return s.checkDevices(record.ExclusiveDevices().Without(record.Grouped()))
}

// CheckGroup looks for a process that is in a group, and for a container that has one of its members. A host process
// that only has the members open is taken for a monitor and ignored, unless the group's own node is not known.
func (s Scan) CheckGroup(members npu.Set) error {
	groupNode, _ := s.groups.Known(members)
	if groupNode.Path == "" {
		return s.checkDevices(members)
	}
	memberNodes := s.snapshot.DeviceNodes(members)
	return s.checkNoUser(members, func(user host.User) bool {
		// A container that started before the group was made anew has another group node, and still has the members.
		hasMember := user.Container.IsWorkload() && slices.ContainsFunc(memberNodes, user.Uses)
		return hasMember || user.Uses(groupNode)
	})
}

// CheckGroupNode looks only for a process that is in the group. A stale container that reaches one member is not
// in it, and must not keep the other members from the next holder.
func (s Scan) CheckGroupNode(members npu.Set) error {
	groupNode, _ := s.groups.Known(members)
	if groupNode.Path == "" {
		return s.checkDevices(members)
	}
	return s.checkNoUser(members, func(user host.User) bool { return user.Uses(groupNode) })
}

func (s Scan) checkDevices(addresses npu.Set) error {
	if len(addresses) == 0 {
		return nil
	}
	for _, device := range s.snapshot.Devices {
		// A device that the driver does not have can have no user. A device that it has can, even if its number is unknown.
		if addresses.Has(device.Address) && device.IsUp() && device.Node.Path == "" {
			return fmt.Errorf("cannot tell whether %s is in use: %s", device.Address.Name(), device.Problem)
		}
	}
	nodes := s.snapshot.DeviceNodes(addresses)
	return s.checkNoUser(addresses, func(user host.User) bool { return slices.ContainsFunc(nodes, user.Uses) })
}

func (s Scan) checkNoUser(addresses npu.Set, uses func(host.User) bool) error {
	users, err := s.users()
	if i := slices.IndexFunc(users, uses); i >= 0 {
		return &InUseError{addresses, users[i]}
	}
	return err
}
