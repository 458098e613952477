package usage

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/npu"
)

// Containers stops stale containers. A running container keeps the device numbers that it started with, and after a
// rebind or a reload of the module they may lead to other chips, or nowhere. The kubelet starts a stopped container
// again with the present numbers. Until a stale container has gone, the chips that it can reach get no new holder.
//
// One goroutine at a time may call Watch. The other methods are safe for concurrent use.
type Containers struct {
	*Checker
	Timeouts timeouts.Timeouts
	// PodDevices returns all the devices of a pod, by its UID. It must not wait for the API server.
	PodDevices func(uid string) (devices npu.Set, known bool)
	// Kill ends a container's process, as [host.Root.Kill] does. Stopped is told of each container that was ended so.
	Kill    func(host.User) (killed bool, err error)
	Stopped func(podUID, container, reason string)
	// Paused reports whether rbln-smi must not be run.
	Paused func() bool
	// Changed is called when StandIns may have a new answer.
	Changed func()

	// listing lets one caller at a time look for stale containers. It is taken before the locks of package rsd.
	listing  sync.Mutex
	findings atomic.Pointer[findings]
	// visible is set once the agent has found its own container's bundle.
	visible atomic.Bool
	// groupMade says that a prepare has made a group whose node a running container may have, since the last Watch.
	groupMade atomic.Bool
	// watchedAt is when Watch last listed the containers, which it does at each call before watchUntil.
	watchedAt, watchUntil time.Time
}

// findings are the result of one listing of the running containers.
type findings struct {
	// hardware is the inventory's fingerprint at that listing.
	hardware string
	suspects []suspect
	// danglingGroups are the group nodes of the containers whose groups had gone. One that stays listed after its container
	// has ended only keeps one group ID unused.
	danglingGroups []npu.DeviceNode
}

func (c *Containers) lastFindings() findings {
	if found := c.findings.Load(); found != nil {
		return *found
	}
	return findings{}
}

// DanglingGroups returns the group nodes that running containers still have although the groups have gone.
func (c *Containers) DanglingGroups() []npu.DeviceNode { return c.lastFindings().danglingGroups }

// StandIns returns a record without an ID for each suspect. It leaves out the chips whose holder the suspect may belong to.
func (c *Containers) StandIns(holders []ledger.Record) (standIns []ledger.Record) {
	held := ledger.HeldBy(holders)
	for _, suspect := range c.lastFindings().suspects {
		record := ledger.Record{Kind: v1alpha1.HolderForeign, Name: suspect.process}
		for _, address := range suspect.chips.Without(held).Union(suspect.others) {
			record.Devices = append(record.Devices, ledger.AllocatedDevice{Address: address})
		}
		if len(record.Devices) > 0 {
			standIns = append(standIns, record)
		}
	}
	return standIns
}

// suspect is a container that is stale and has not ended, or whose pod is not known.
type suspect struct {
	process string
	// chips are the chips that the container can reach. others are the ones among them that its pod is known not to have.
	chips, others npu.Set
}

// runningContainer is a container that has NPUs, with its processes.
type runningContainer struct {
	*host.Container
	processes []host.User
	// chips are those that its device nodes lead to now.
	chips npu.Set
}

func (c *Containers) runningContainers(snapshot inventory.Snapshot) ([]*runningContainer, error) {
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

// CheckVisible returns an error on a host where running containers cannot be told from idle processes.
func (c *Containers) CheckVisible() error {
	if c.visible.Load() {
		return nil
	}
	err := c.Root.CheckContainers()
	c.visible.Store(err == nil)
	return err
}

// stopStale looks at every running container, and reports whether it has stopped any.
func (c *Containers) stopStale(ctx context.Context) (stopped bool, err error) {
	c.listing.Lock()
	defer c.listing.Unlock()
	snapshot := c.Inventory.Snapshot()
	containers, err := c.runningContainers(snapshot)
	if err != nil {
		return false, fmt.Errorf("look at the running containers: %w", err)
	}
	judge := staleCheck{c, snapshot, sync.OnceValues(func() (smi.Report, error) { return c.Groups.Read(ctx) })}
	found := findings{hardware: snapshot.Fingerprint()}
	groupNodes := c.Groups.Nodes()
	for _, container := range containers {
		if container.HasGroup() && !slices.ContainsFunc(groupNodes, container.Group.SameDevice) {
			found.danglingGroups = append(found.danglingGroups, container.Group)
		}
		suspected := suspect{process: container.processes[0].String(), chips: container.chips}
		own, known := c.PodDevices(container.PodUID)
		if !known {
			if container.IsWorkload() && len(container.chips) > 0 {
				found.suspects = append(found.suspects, suspected)
			}
			continue
		}
		reason := judge.reason(container, own)
		if reason == "" {
			continue
		}
		if stopErr := c.stop(ctx, container, reason); stopErr != nil {
			err = errors.Join(err, fmt.Errorf("cannot stop a container although %s: %w", reason, stopErr))
			suspected.others = container.chips.Without(own)
			found.suspects = append(found.suspects, suspected)
			continue
		}
		stopped = true
	}
	changed := !reflect.DeepEqual(c.lastFindings().suspects, found.suspects)
	c.findings.Store(&found)
	if changed {
		c.Changed()
	}
	return stopped, err
}

// Stop ends the container with that ID, if it still runs.
func (c *Containers) Stop(ctx context.Context, id, reason string) error {
	containers, err := c.runningContainers(c.Inventory.Snapshot())
	for _, container := range containers {
		if container.ID == id {
			return c.stop(ctx, container, reason)
		}
	}
	return err
}

// stop kills a container's processes and waits for them to go. A grace period would let it go on using another's chip.
func (c *Containers) stop(ctx context.Context, container *runningContainer, reason string) error {
	announced := false
	var failure error
	err := wait.PollUntilContextTimeout(ctx, c.Timeouts.ContainerStop/1000, c.Timeouts.ContainerStop, true, func(context.Context) (bool, error) {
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

// StopStaleAndCheck refuses a new holder a chip that a running container can reach. It looks at the
// containers only if the hardware has changed since the last listing, or if that listing found such a container.
// It stops the stale containers that it then finds.
func (c *Containers) StopStaleAndCheck(ctx context.Context, record ledger.Record, snapshot inventory.Snapshot) error {
	find := func() (user string, current bool) {
		found := c.lastFindings()
		for _, suspect := range found.suspects {
			if suspect.chips.Overlaps(record.ExclusiveDevices()) {
				user = suspect.process
			}
		}
		return user, found.hardware == snapshot.Fingerprint()
	}
	if user, current := find(); user == "" && current {
		return nil
	}
	_, err := c.stopStale(ctx)
	user, current := find()
	switch {
	case user != "":
		return fmt.Errorf("%s is still in use by %s", record.ExclusiveDevices(), user)
	case !current:
		return errors.Join(errors.New("the node's NPUs are being bound anew"), err)
	}
	return nil
}

// NoteLostGroups is for a prepare that is about to replace a group that running containers may have.
// The next Watch then lists the containers.
func (c *Containers) NoteLostGroups(record ledger.Record) {
	for _, group := range record.Groups {
		if _, intact := c.Groups.Known(group); !intact {
			c.groupMade.Store(true)
		}
	}
}

// NoteGroup is for a prepare that has made or verified a group. If the group has the number of a dangling node, the next Watch
// lists the containers, and stops the one that can now use other chips than its pod's.
func (c *Containers) NoteGroup(node npu.DeviceNode) {
	if slices.ContainsFunc(c.DanglingGroups(), node.SameDevice) {
		c.groupMade.Store(true)
	}
}

// Watch stops the stale containers, if there is cause to look for any. disturbed says that devices or groups have changed.
func (c *Containers) Watch(ctx context.Context, disturbed bool) (stopped bool, err error) {
	period := c.Timeouts.UsersRecheck
	if c.groupMade.Swap(false) {
		disturbed = true
	}
	if disturbed {
		// A container that the kubelet was just starting has the old numbers, and shows only a little later.
		c.watchUntil = time.Now().Add(period)
	}
	recentlyDisturbed := time.Now().Before(c.watchUntil) && len(c.Ledger.Records()) > 0
	suspectsAreDue := len(c.lastFindings().suspects) > 0 && time.Since(c.watchedAt) >= period
	if !disturbed && !recentlyDisturbed && !suspectsAreDue {
		return false, nil
	}
	c.watchedAt = time.Now()
	stopped, err = c.stopStale(ctx)
	if err != nil {
		c.watchUntil = time.Now().Add(period)
	}
	return stopped, err
}
