// Package custody hands devices to holders and takes them back. Every API goes through it.
//
// The ledger is the truth. A record is durable before hardware is touched, and groups and CDI
// specs are derived from the records, so that a crash between any two steps can be repaired.
package custody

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
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/keyedlock"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/node/links"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Config is what custody needs of the node.
type Config struct {
	Root      host.Root
	SMI       smi.Client
	Inventory *inventory.Inventory
	// StateDir survives a reboot; RunDir and CDIDir do not.
	StateDir, RunDir, CDIDir string
	// Patience is how long a hand-over waits for something that is about to be ready. A refusal
	// costs the pod a minute or more, until the kubelet's next try.
	Patience time.Duration
	// VendorLibraries takes the driver's files from the vendor's CDI spec, where there is one.
	VendorLibraries bool
	// RefreshInterval is how often holders' lists of those files are brought up to date; zero for never.
	RefreshInterval time.Duration
	// Metadata describes the claims of virtual machines to their pods.
	Metadata cdi.Metadata
	// OtherPods returns the pods that have devices from another plugin, by rblnN name.
	OtherPods func() map[string]string
	// HookProgram is the agent's own copy of rbln-hook.
	HookProgram string
	// PodDevices returns all the devices of a pod, by its UID. It must not wait for the API server.
	PodDevices func(uid string) (devices npu.Set, known bool)
	// Kill ends a container's process, as [host.Root.Kill] does. Stopped is told of each container that was ended so.
	Kill    func(host.User) (killed bool, err error)
	Stopped func(podUID, container, reason string)
	// Blocked is told of a container that keeps a holder from being released. It must not wait.
	Blocked func(*host.Container)
	// Changed is called when Holders or Problems may have a new answer.
	Changed func()
}

// Custody is safe for concurrent use.
type Custody struct {
	Config
	// Links are what the device plugin gives the kubelet in place of CDI IDs.
	Links  *links.Links
	ledger *ledger.Ledger
	groups *rsd.Manager
	specs  *cdi.Specs
	hook   *hook.Installer
	files  files
	// locks has one for each holder, by ID.
	locks  keyedlock.Locks
	sweeps sync.WaitGroup

	// sharing guards the specs that adopted holders share. mayShare is false once there are known to be none.
	sharing  sync.Mutex
	mayShare bool

	// repairing guards what the last repair saw.
	repairing sync.Mutex
	hardware  string
	failures  string
	strayMark string
	strayAt   time.Time
	// watchedAt is when the repair last looked at the running containers, which it does each time before watchUntil.
	watchedAt, watchUntil time.Time

	// findsContainers is set once the agent has found its own container's bundle.
	findsContainers atomic.Bool
	// lookingAtContainers lets one caller at a time look for stale containers. It is taken before the groups' lock.
	lookingAtContainers sync.Mutex

	mu        sync.Mutex
	doubts    map[string]error
	strays    []ledger.Record
	recheck   bool
	sealed    bool
	forVMs    bool
	acquiring int
	surveyed  bool
	problems  []error
	reachable reachable
	// groupLost says that a prepare has made a holder's group anew since the last repair.
	groupLost bool
	// groupedAs has the binding that each device had when its group was last read back.
	groupedAs map[npu.Address]inventory.Binding
	// closedUsers has the last process that was found in each closed group, by the group's first member.
	closedUsers map[npu.Address]*inUseError
	// unrepaired says, by ID, why the last repair took a holder's CDI spec or links away.
	unrepaired map[string]error
	// servedAt is when each holder was last given its devices, or first seen by this agent.
	servedAt map[string]time.Time
	repairs  map[string]int
	// interrupt ends the observation under way, if there is one.
	interrupt context.CancelFunc
}

// Open reads the ledger. It touches no hardware.
func Open(config Config) (*Custody, error) {
	specs, err := cdi.New(config.CDIDir)
	if err != nil {
		return nil, err
	}
	records, err := ledger.Open(config.StateDir, config.RunDir)
	if err != nil {
		return nil, err
	}
	c := &Custody{Config: config, Links: links.New(config.RunDir), ledger: records, specs: specs, files: files{finder: libs.NewFinder(string(config.Root))}, doubts: records.Damaged(), servedAt: map[string]time.Time{}}
	c.groupedAs, c.closedUsers = map[npu.Address]inventory.Binding{}, map[npu.Address]*inUseError{}
	c.hook = &hook.Installer{Source: config.HookProgram, Dirs: []string{config.StateDir, config.RunDir}}
	c.repairs = map[string]int{repairedRecord: 0, repairedGroup: 0, repairedSpec: 0}
	c.groups = rsd.New(config.Root, config.SMI, config.RunDir, c.wantedGroups())
	c.groups.Patience, c.mayShare = config.Patience, true
	for _, record := range records.Records() {
		c.reserveGroups(record)
		c.servedAt[record.ID] = time.Now()
		c.recallBindings(record.ID)
	}
	// These files are written after their record and removed before it, so lone ones mean a lost record.
	for _, id := range slices.Concat(specs.Claims(), claimsWithHookFiles(config.RunDir), c.Links.Holders()) {
		if _, recorded := records.Get(id); !recorded && c.doubts[id] == nil {
			c.doubts[id] = fmt.Errorf("the ledger record %s has been deleted", id)
		}
	}
	return c, nil
}

// Close lets another agent take over.
func (c *Custody) Close() error {
	c.sweeps.Wait()
	return c.ledger.Close()
}

// Record finds a holder's record.
func (c *Custody) Record(id string) (ledger.Record, bool) { return c.ledger.Get(id) }

// Records lists the holders that we gave devices to.
func (c *Custody) Records() []ledger.Record { return c.ledger.Records() }

// Holders is Records, plus stand-ins for those who use devices without a readable record.
func (c *Custody) Holders() []ledger.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	holders := append(c.ledger.Records(), c.strays...)
	return append(holders, c.reachable.standIns(holders)...)
}

// AwaitFree waits a little for any other holder of the record's devices to release them, and otherwise names it.
func (c *Custody) AwaitFree(ctx context.Context, record ledger.Record) error {
	return c.patiently(ctx, func() error { return ledger.FindOtherHolder(record, c.ledger.Records()) })
}

// Acquire gives a holder the devices and groups of its record, or says why it cannot.
// Repeating it repairs whatever is missing.
func (c *Custody) Acquire(ctx context.Context, record ledger.Record) error {
	unlock, err := c.locks.Lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.Changed()
	leave, err := c.enter(record)
	if err != nil {
		return err
	}
	defer leave()

	_, existed := c.ledger.Get(record.ID)
	inDoubt := c.inDoubt(record.ID)
	if !existed && !inDoubt {
		if err := c.clearOfDoubt(ctx, record); err != nil {
			return err
		}
	}
	if err := c.patiently(ctx, func() error { return c.admit(ctx, &record, !existed && !inDoubt) }); err != nil {
		return err
	}
	if inDoubt {
		for _, group := range record.Groups {
			c.groups.Trust(group)
		}
		c.settleDoubt(record.ID)
	}
	if existed || inDoubt {
		c.noteLostGroups(record)
	}
	if err = c.build(ctx, record); err == nil {
		return nil
	}
	c.recheckStrays()
	if errors.Is(err, rsd.ErrUnreadable) {
		c.Inventory.SuspectSMI()
	}
	if !existed && !inDoubt {
		// Nobody was told of these devices. If this fails too, the kubelet's release ends it.
		err = errors.Join(err, c.release(ctx, record.ID, nil))
	}
	return err
}

// admit checks that the devices can be handed over and writes the record. isNew says that no container has them from this holder.
func (c *Custody) admit(ctx context.Context, record *ledger.Record, isNew bool) error {
	snapshot, err := c.usable(ctx, *record)
	if err != nil {
		return err
	}
	if _, err := c.libraries(snapshot, true); err != nil {
		return err
	}
	if record.Passthrough {
		if err := c.admitVM(record, snapshot); err != nil {
			return err
		}
	}
	if isNew {
		if err := c.checkUnreachable(ctx, *record, snapshot); err != nil {
			return err
		}
	}
	stored, found := c.ledger.Get(record.ID)
	if found && keepsGroups(stored, *record) {
		record.Groups, record.Closed, record.Staged = stored.Groups, stored.Closed, stored.Staged
	}
	var groups []npu.Set
	for _, group := range record.Groups {
		group = slices.DeleteFunc(slices.Clone(group), func(address npu.Address) bool {
			device, _ := snapshot.Device(address)
			return !device.NeedsGroup()
		})
		if group.Overlaps(record.Held()) {
			groups = append(groups, group)
		}
	}
	record.Groups = groups
	if found && reflect.DeepEqual(stored, *record) {
		return nil
	}
	return c.ledger.Put(*record)
}

// keepsGroups reports whether a claim is being prepared again. Only Regroup changes its groups then,
// because containers may be running in them. An adopted claim may have had none so far.
func keepsGroups(stored, record ledger.Record) bool {
	awaitsGroups := stored.Adopted() && len(stored.Groups) == 0
	return stored.Kind == v1alpha1.HolderClaim && stored.Held().Equal(record.Held()) && !awaitsGroups
}

// usable reads the record's devices afresh. One that it only sees, or only shares a group with, may
// be faulty but must be there.
func (c *Custody) usable(ctx context.Context, record ledger.Record) (inventory.Snapshot, error) {
	snapshot, err := c.Inventory.Current(ctx, record.Seen().Union(record.Grouped()))
	if err != nil {
		return snapshot, err
	}
	if err := fits(record, snapshot.Passthrough); err != nil {
		return snapshot, err
	}
	held := record.Held()
	for _, address := range record.Seen().Union(record.Grouped()) {
		device, found := snapshot.Device(address)
		if !found {
			return snapshot, fmt.Errorf("this node has no NPU %s", address.Name())
		}
		if device.Problem != "" && (held.Has(address) || device.Node.Path == "") {
			return snapshot, fmt.Errorf("%s cannot be used: %s", address.Name(), device.Problem)
		}
	}
	return snapshot, nil
}

// build makes the record's groups and tells the container runtime about them.
func (c *Custody) build(ctx context.Context, record ledger.Record) error {
	nodes := make([]npu.Node, len(record.Groups))
	for i, group := range record.Groups {
		if record.IsClosed(group) {
			continue
		}
		var err error
		if nodes[i], err = c.ensureGroup(ctx, group); err != nil {
			return err
		}
	}
	// The wait for the groups may have been long, and names move when a device is reset.
	snapshot, err := c.usable(ctx, record)
	if err != nil {
		return err
	}
	c.noteServed(record.ID)
	_, err = c.deliver(record, snapshot, nodes)
	return err
}

// ensureGroup makes or verifies a group, and notes its members' bindings.
func (c *Custody) ensureGroup(ctx context.Context, members npu.Set) (npu.Node, error) {
	bindings := c.Inventory.Snapshot().Bindings
	node, err := c.groups.Ensure(ctx, members, c.guard())
	if err != nil {
		return node, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range members {
		c.groupedAs[address] = bindings[address]
	}
	return node, nil
}

// hasReboundMember reports whether a member has been bound anew, and so has left the group, since it was read back.
func (c *Custody) hasReboundMember(members npu.Set, snapshot inventory.Snapshot) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(members, func(address npu.Address) bool {
		grouped, known := c.groupedAs[address]
		return known && grouped.Inode != snapshot.Bindings[address].Inode
	})
}

// Release takes back a holder's devices. It needs neither the driver nor the API server, and an
// unknown ID is no error.
func (c *Custody) Release(ctx context.Context, id string) error {
	unlock, err := c.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.Changed()
	record, _ := c.ledger.Get(id)
	return c.release(ctx, id, ownGroups(record))
}

// ownGroups returns those that a holder speaks for. Of one that it shares, the other claim's record may have been lost.
func ownGroups(record ledger.Record) []npu.Set {
	return slices.DeleteFunc(slices.Clone(record.Groups), func(group npu.Set) bool { return !record.Held().Contains(group) })
}

func (c *Custody) release(ctx context.Context, id string, vacated []npu.Set) error {
	if err := c.retract(id); err != nil {
		return err
	}
	if err := c.ledger.Delete(id); err != nil {
		return err
	}
	c.settleDoubt(id)
	c.forgetServed(id)
	c.vacate(ctx, id, vacated)
	return nil
}

// vacate destroys the groups that a holder has left. One that stays is in the way of nobody, since the
// next repair or hand-over destroys it. So a hanging rbln-smi must not keep the pod from terminating.
func (c *Custody) vacate(ctx context.Context, id string, vacated []npu.Set) {
	swept := make(chan struct{})
	c.sweeps.Go(func() {
		defer close(swept)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*c.Patience)
		defer cancel()
		// Some kubelets unprepare a claim under the second pod that uses it, if it is not that pod's first claim.
		check := c.newIdleCheck()
		idle := slices.DeleteFunc(vacated, func(members npu.Set) bool { return check.groupNode(members) != nil })
		if err := c.sweep(ctx, idle); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot destroy an RSD group yet", "id", id)
		}
	})
	select {
	case <-swept:
	case <-time.After(c.Patience):
	}
}

// sweep destroys our groups that no record has. Those in vacated are known to have no users.
func (c *Custody) sweep(ctx context.Context, vacated []npu.Set) error {
	snapshot := c.Inventory.Snapshot()
	if c.isSealed() {
		return nil
	}
	if !driverLoaded(snapshot) {
		c.groups.Forget(c.wantedGroups())
		return nil
	}
	guard := c.guard()
	return c.groups.Sweep(ctx, c.wantedGroups, func(group rsd.Group) error {
		if slices.ContainsFunc(vacated, group.Members.Equal) {
			return nil
		}
		return guard(group)
	})
}

func driverLoaded(snapshot inventory.Snapshot) bool {
	return snapshot.DriverVersion != "" || slices.ContainsFunc(snapshot.Devices, func(d npu.Device) bool { return d.Name != "" })
}

func (c *Custody) wantedGroups() []npu.Set {
	var groups []npu.Set
	for _, record := range c.ledger.Records() {
		groups = append(groups, record.Groups...)
	}
	return groups
}

// patiently repeats try until it succeeds or patience ends, and returns its last error.
func (c *Custody) patiently(ctx context.Context, try func() error) error {
	var err error
	_ = wait.PollUntilContextTimeout(ctx, c.Patience/50, c.Patience, true, func(context.Context) (bool, error) {
		err = try()
		return err == nil, nil
	})
	return err
}
