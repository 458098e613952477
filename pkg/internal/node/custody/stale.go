package custody

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// A running container keeps the device numbers that it started with. After a rebind or a reload of the
// module they may lead to other chips, or nowhere. Such a container is stale, and is stopped: the kubelet
// then starts it with the present numbers. Until it has gone, the chips that it can reach get no new holder.

// reachable is what the last look at the running containers found.
type reachable struct {
	// hardware describes the hardware at that look.
	hardware string
	suspects []suspect
}

// suspect is a container that is stale and has not ended, or whose pod is not known.
type suspect struct {
	process string
	// chips are those that it can reach, and others those among them that are known not to be its pod's.
	chips, others npu.Set
}

// standIns represents the suspects among the holders. A suspect may be the container of a chip's own holder.
func (r reachable) standIns(holders []ledger.Record) (standIns []ledger.Record) {
	held := ledger.HeldBy(holders)
	for _, suspect := range r.suspects {
		record := ledger.Record{Kind: v1alpha1.HolderForeign, Name: suspect.process}
		for _, address := range suspect.chips.Without(held).Union(suspect.others) {
			record.Grants = append(record.Grants, ledger.Grant{Address: address})
		}
		if len(record.Grants) > 0 {
			standIns = append(standIns, record)
		}
	}
	return standIns
}

// runningContainer is a container that has NPUs, with its processes.
type runningContainer struct {
	*host.Container
	processes []host.User
	// chips are those that its device nodes lead to now.
	chips npu.Set
}

func (c *Custody) runningContainers(snapshot inventory.Snapshot) ([]*runningContainer, error) {
	users, err := c.Root.Users()
	var containers []*runningContainer
	byID := map[string]*runningContainer{}
	for _, user := range users {
		if user.Container == nil {
			continue
		}
		container := byID[user.Container.ID]
		if container == nil {
			container = &runningContainer{Container: user.Container}
			for _, device := range snapshot.Devices {
				if container.Allows(device.Node) {
					container.chips = container.chips.Union(npu.Set{device.Address})
				}
			}
			byID[container.ID], containers = container, append(containers, container)
		}
		container.processes = append(container.processes, user)
	}
	return containers, err
}

// checkContainers returns an error on a host where running containers cannot be told from idle processes.
func (c *Custody) checkContainers() error {
	if c.findsContainers.Load() {
		return nil
	}
	err := c.Root.CheckContainers()
	c.findsContainers.Store(err == nil)
	return err
}

// stopStaleContainers looks at every running container, and reports whether it has stopped any.
func (c *Custody) stopStaleContainers(ctx context.Context) (stopped bool, err error) {
	c.lookingAtContainers.Lock()
	defer c.lookingAtContainers.Unlock()
	snapshot := c.Inventory.Snapshot()
	containers, err := c.runningContainers(snapshot)
	if err != nil {
		return false, fmt.Errorf("look at the running containers: %w", err)
	}
	judge := staleCheck{c, snapshot, sync.OnceValues(func() (smi.Report, error) { return c.groups.Read(ctx) })}
	found := reachable{hardware: describeHardware(snapshot)}
	for _, container := range containers {
		doubted := suspect{process: container.processes[0].String(), chips: container.chips}
		own, known := c.PodDevices(container.PodUID)
		if !known {
			if container.IsWorkload() && len(container.chips) > 0 {
				found.suspects = append(found.suspects, doubted)
			}
			continue
		}
		reason := judge.reason(container, own)
		if reason == "" {
			continue
		}
		if stopErr := c.stop(ctx, container, reason); stopErr != nil {
			err = errors.Join(err, fmt.Errorf("cannot stop a container although %s: %w", reason, stopErr))
			doubted.others = container.chips.Without(own)
			found.suspects = append(found.suspects, doubted)
			continue
		}
		stopped = true
	}
	c.mu.Lock()
	changed := !reflect.DeepEqual(c.reachable.suspects, found.suspects)
	c.reachable = found
	c.mu.Unlock()
	if changed {
		c.Changed()
	}
	return stopped, err
}

// StopContainer ends the container with that ID, if it still runs.
func (c *Custody) StopContainer(ctx context.Context, id, reason string) error {
	containers, err := c.runningContainers(c.Inventory.Snapshot())
	for _, container := range containers {
		if container.ID == id {
			return c.stop(ctx, container, reason)
		}
	}
	return err
}

// stop kills a container's processes and waits for them to go. A grace period would let it go on using another's chip.
func (c *Custody) stop(ctx context.Context, container *runningContainer, reason string) error {
	announced := false
	var failure error
	err := wait.PollUntilContextTimeout(ctx, c.Patience/1000, c.Patience, true, func(context.Context) (bool, error) {
		alive := false
		for _, process := range container.processes {
			killed, err := c.Kill(process)
			alive, failure = alive || killed, errors.Join(failure, err)
		}
		if alive && !announced {
			announced = true
			klog.FromContext(ctx).Info("Stopped a container", "pod", container.PodUID, "container", container.Name, "reason", reason)
			c.Stopped(container.PodUID, container.Name, reason)
		}
		return !alive, failure
	})
	if err != nil && failure == nil {
		return fmt.Errorf("%s does not end, and may be stuck in the driver", container.processes[0])
	}
	return err
}

// staleCheck judges the containers of one look.
type staleCheck struct {
	*Custody
	snapshot inventory.Snapshot
	// readGroups runs rbln-smi, at most once and only for a container whose group is in doubt.
	readGroups func() (smi.Report, error)
}

// reason says why a container is stale, or returns nothing. own has the chips of its pod. Stopping a sound
// job is costly, so whatever cannot be read counts as sound.
func (s staleCheck) reason(container *runningContainer, own npu.Set) string {
	if others := container.chips.Without(own); len(others) > 0 {
		return fmt.Sprintf("its device nodes now lead to %s, which its pod does not have", others)
	}
	// A restart cures a node that leads nowhere only when the chips are back. Until then, they count as dead.
	curable := true
	for _, address := range own {
		device, found := s.snapshot.Device(address)
		curable = curable && found && device.Problem == ""
	}
	if container.HasGroup() {
		if reason := s.groupReason(container, own, curable); reason != "" {
			return reason
		}
	}
	for _, node := range container.Devices {
		if curable && node.Path != host.GroupNode && host.MayBeNPU(node.Path) && s.leadsNowhere(node) {
			return fmt.Sprintf("its %s no longer leads to an NPU, after a rebind or a reload of the driver", node.Path)
		}
	}
	return ""
}

// leadsNowhere spares the node of another maker's device, which may have a path like an NPU's.
func (s staleCheck) leadsNowhere(node npu.Node) bool {
	isChip := slices.ContainsFunc(s.snapshot.Devices, func(device npu.Device) bool { return device.Node.SameDevice(node) })
	onHost, _ := s.Root.Node(node.Path)
	return !isChip && !onHost.SameDevice(node)
}

func (s staleCheck) groupReason(container *runningContainer, own npu.Set, curable bool) string {
	if defaultGroup, _ := s.Root.Node(host.GroupNode); defaultGroup.SameDevice(container.Group) {
		return "" // the vendor's plugin left it there
	}
	recorded := s.wantedGroups()
	for _, members := range recorded {
		node, intact := s.groups.Known(members)
		if intact && node.SameDevice(container.Group) && own.Contains(members) {
			return ""
		}
	}
	if !driverLoaded(s.snapshot) || s.isSealed() {
		return ""
	}
	report, err := s.readGroups()
	if err != nil || !placesAll(report, container.chips) {
		return ""
	}
	var members npu.Set
	groups := report.Groups()
	for id := range groups {
		node, err := s.Root.Node(rsd.Group{ID: id}.NodePath())
		if err != nil {
			curable = false // this may be the container's group
		} else if node.SameDevice(container.Group) {
			members = groups[id]
		}
	}
	switch {
	case !own.Contains(members):
		return fmt.Sprintf("its RSD group has %s, which its pod does not have", members.Without(own))
	case !curable:
		return ""
	case len(members) == 0:
		return "its RSD group has been destroyed"
	case !members.Contains(container.chips) && !slices.ContainsFunc(recorded, members.Equal):
		return fmt.Sprintf("%s has left its RSD group, after a rebind", container.chips.Without(members))
	}
	return ""
}

// placesAll reports whether rbln-smi has named every device that it lists, and the group of each of these chips.
func placesAll(report smi.Report, chips npu.Set) bool {
	if _, nameless := report.Device(""); nameless {
		return false
	}
	return !slices.ContainsFunc(chips, func(address npu.Address) bool {
		device, listed := report.Device(address)
		return !listed || device.Group == smi.Unknown
	})
}

// checkUnreachable refuses a new holder a chip that a running container can reach. It looks at the
// containers only if the hardware has changed since the last look, or if that look found such a container.
func (c *Custody) checkUnreachable(ctx context.Context, record ledger.Record, snapshot inventory.Snapshot) error {
	find := func() (user string, current bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, suspect := range c.reachable.suspects {
			if suspect.chips.Overlaps(record.Held()) {
				user = suspect.process
			}
		}
		return user, c.reachable.hardware == describeHardware(snapshot)
	}
	if user, current := find(); user == "" && current {
		return nil
	}
	_, err := c.stopStaleContainers(ctx)
	user, current := find()
	switch {
	case user != "":
		return fmt.Errorf("%s is still in use by %s", record.Held(), user)
	case !current:
		return errors.Join(errors.New("the node's NPUs are being bound anew"), err)
	}
	return nil
}

// noteLostGroups has the next repair look at the containers, if a prepare is about to replace a group that they may have.
func (c *Custody) noteLostGroups(record ledger.Record) {
	for _, group := range record.Groups {
		if _, intact := c.groups.Known(group); !intact {
			c.mu.Lock()
			c.groupLost = true
			c.mu.Unlock()
		}
	}
}

// watchContainers is the repair's part. disturbed says that devices or groups have changed.
func (c *Custody) watchContainers(ctx context.Context, disturbed bool) (stopped bool, err error) {
	// A container that the kubelet was just starting has the old numbers, and shows only a little later.
	period := strayPatience * c.Patience
	c.mu.Lock()
	suspects := len(c.reachable.suspects) > 0
	disturbed, c.groupLost = disturbed || c.groupLost, false
	c.mu.Unlock()
	if disturbed {
		c.watchUntil = time.Now().Add(period)
	}
	recentlyDisturbed := time.Now().Before(c.watchUntil) && len(c.ledger.Records()) > 0
	if !disturbed && !recentlyDisturbed && (!suspects || time.Since(c.watchedAt) < period) {
		return false, nil
	}
	c.watchedAt = time.Now()
	stopped, err = c.stopStaleContainers(ctx)
	if err != nil {
		c.watchUntil = time.Now().Add(period)
	}
	return stopped, err
}
