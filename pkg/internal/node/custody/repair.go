package custody

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

// The kinds of repair. They are the values of a metric's label.
const (
	repairedRecord = "record"
	repairedGroup  = "group"
	repairedSpec   = "spec"
)

// Repairs counts what has been mended, by kind.
func (c *Custody) Repairs() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.repairs)
}

func (c *Custody) countRepair(kind string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.repairs[kind]++
}

// Repair brings the ledger's files, the groups and the CDI specs back in line with the records.
// The kubelet never asks twice for a running pod, so nobody else would. On a node where nothing has
// changed it runs no command. What it cannot mend is in [Custody.Problems].
func (c *Custody) Repair(ctx context.Context) {
	c.repairing.Lock()
	defer c.repairing.Unlock()
	logger := klog.FromContext(ctx)

	restored, err := c.ledger.Mend()
	problems := []error{err}
	for _, id := range restored {
		logger.Info("Restored a ledger record", "id", id)
		c.countRepair(repairedRecord)
	}

	snapshot := c.Inventory.Snapshot()
	hardware := describeHardware(snapshot)
	verify := hardware != c.hardware
	reachable := driverLoaded(snapshot) && !c.isSealed() && snapshot.DriverError == nil && slices.ContainsFunc(snapshot.Devices, npu.Device.NeedsGroup)
	if verify && reachable {
		c.groups.ForgetDialect()
		_, _ = c.groups.Dialect(ctx) // only to save the first claim the wait; that claim reports a failure
	}
	c.hardware = hardware
	pass := c.repairHolders(ctx, verify)
	failures := fmt.Sprint(pass.failures)
	stopped, err := c.watchContainers(ctx, verify || pass.changed || failures != c.failures)
	c.failures = failures
	if stopped {
		pass = c.repairHolders(ctx, verify) // a group that a stale container was in can now be made anew
	}
	problems = append(problems, err, c.checkContainers())
	for _, record := range c.ledger.Records() {
		if err := pass.failures[record.ID]; err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", record, err))
		}
	}
	problems = append(problems, c.retractShared())
	if pass.unreadable != nil {
		c.hardware = "" // verify again next time
		c.Inventory.SuspectSMI()
	}
	if snapshot.DriverError == nil {
		problems = append(problems, c.sweep(ctx, nil))
	}
	if snapshot.Passthrough {
		problems = append(problems, c.findStrayVMs(snapshot, verify))
	} else {
		problems = append(problems, c.findStrays(ctx, reachable, verify))
	}
	problems = slices.DeleteFunc(problems, func(err error) bool { return err == nil })

	c.mu.Lock()
	changed := !c.surveyed || fmt.Sprint(problems) != fmt.Sprint(c.problems)
	c.problems, c.unrepaired, c.surveyed = problems, pass.failures, true
	c.mu.Unlock()
	if changed {
		for _, problem := range problems {
			logger.Error(problem, "Cannot repair yet")
		}
		c.Changed()
	}
}

// describeHardware changes whenever groups may have been lost: on a reload, rebind or removal.
func describeHardware(snapshot inventory.Snapshot) string {
	var text strings.Builder
	fmt.Fprint(&text, snapshot.Driver, snapshot.DriverVersion, snapshot.Bindings, snapshot.SMIPaused, snapshot.Passthrough)
	for _, device := range snapshot.Devices {
		fmt.Fprint(&text, device.Address, device.Node, device.Problem == "")
	}
	return text.String()
}

type repairPass struct {
	// verify has every group read, however intact its node looks.
	verify bool
	// unreadable is the first failure to read the groups. The pass does not wait for another.
	unreadable error
	// changed says that some holder was pointed at its devices anew, and failures says by ID why others were not.
	changed  bool
	failures map[string]error
}

func (c *Custody) repairHolders(ctx context.Context, verify bool) *repairPass {
	pass := &repairPass{verify: verify, failures: map[string]error{}}
	for _, record := range c.ledger.Records() {
		if err := c.repairHolder(ctx, record.ID, pass); err != nil {
			pass.failures[record.ID] = err
		}
	}
	return pass
}

// Unrepaired says why a holder's containers cannot start at present, if that is so.
func (c *Custody) Unrepaired(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unrepaired[id]
}

func (c *Custody) repairHolder(ctx context.Context, id string, pass *repairPass) error {
	unlock := c.locks.TryLock(id)
	if unlock == nil {
		if pass.verify {
			c.hardware = "" // it is being handed over or released right now; look again next time
		}
		return nil
	}
	defer unlock()
	record, found := c.ledger.Get(id)
	if !found {
		return nil
	}
	changed, err := c.rebuild(ctx, record, pass)
	if changed {
		klog.FromContext(ctx).Info("Pointed a holder at its devices anew", "holder", record.String())
		c.countRepair(repairedSpec)
		pass.changed = true
	}
	if err != nil {
		// What the spec or links name may now be someone else's. Without them a container fails to start, and
		// the kubelet keeps trying until the repair succeeds.
		err = errors.Join(err, c.retract(id))
	}
	return err
}

func (c *Custody) rebuild(ctx context.Context, record ledger.Record, pass *repairPass) (changed bool, err error) {
	if record.Dormant() {
		return false, nil
	}
	snapshot := c.Inventory.Snapshot()
	for _, group := range record.Groups {
		if len(deviceNodes(snapshot, group)) < len(group) || c.hasReboundMember(group, snapshot) {
			c.groups.Suspect(group) // a member that comes back is not in it, though its node looks intact
		}
	}
	for _, address := range record.Seen() {
		if device, found := snapshot.Device(address); !found {
			return false, fmt.Errorf("%s is not on the PCI bus", address.Name())
		} else if device.Node.Path == "" {
			return false, fmt.Errorf("%s: %s", address.Name(), device.Problem)
		}
	}
	nodes := make([]npu.Node, len(record.Groups))
	for i, group := range record.Groups {
		// No container starts in a closed group, so it is read back only if it is opened again.
		if record.IsClosed(group) {
			if pass.verify {
				c.groups.Suspect(group)
			}
			continue
		}
		if nodes[i], err = c.repairGroup(ctx, group, pass); err != nil {
			return false, err
		}
	}
	return c.deliver(record, c.Inventory.Snapshot(), nodes)
}

func (c *Custody) repairGroup(ctx context.Context, group npu.Set, pass *repairPass) (npu.Node, error) {
	known, intact := c.groups.Known(group)
	if pass.unreadable == nil && (pass.verify || !intact) {
		node, err := c.ensureGroup(ctx, group)
		if err == nil && (!intact || node != known) {
			c.countRepair(repairedGroup)
		}
		if err == nil || ctx.Err() != nil && intact {
			return cmp.Or(node, known), nil
		}
		if !errors.Is(err, rsd.ErrUnreadable) {
			c.groups.Suspect(group)
			return node, err
		}
		pass.unreadable = err
	}
	// One chip's fault can make rbln-smi fail, which is no reason to stop the others' containers.
	if !intact {
		return npu.Node{}, pass.unreadable
	}
	return known, nil
}

// strayPatience is how many times Patience goes by between looks at another user, who may stay for days.
const strayPatience = 6

// findStrays notes who uses the groups that no record has, so that their devices are not offered.
func (c *Custody) findStrays(ctx context.Context, reachable, verify bool) error {
	mark := c.groups.StrayMark()
	c.mu.Lock()
	due := verify || c.recheck || len(c.strays) > 0 && time.Since(c.strayAt) >= strayPatience*c.Patience || mark != c.strayMark
	c.recheck = false
	c.mu.Unlock()
	if !due {
		return nil
	}
	var strays []ledger.Record
	if reachable {
		groups, err := c.groups.Strays(ctx)
		if err != nil {
			c.recheckStrays()
			return fmt.Errorf("look for other users of the NPUs: %w", err)
		}
		guard := c.guard()
		shared := ledger.HeldBy(slices.DeleteFunc(c.ledger.Records(), func(r ledger.Record) bool { return !r.InDefaultGroup() || len(r.Groups) > 0 }))
		for _, group := range groups {
			var busy *busyGroup
			if group.ID == 0 && shared.Contains(group.Members) || !errors.As(guard(group), &busy) {
				continue
			}
			stray := ledger.Record{Kind: v1alpha1.HolderForeign, Name: fmt.Sprintf("%s in RSD group %d", busy.user, group.ID)}
			if busy.doubt {
				stray.Kind = v1alpha1.HolderUnknown
			}
			for _, address := range group.Members {
				if address != "" {
					stray.Grants = append(stray.Grants, ledger.Grant{Address: address})
				}
			}
			strays = append(strays, stray)
		}
	}
	c.strayMark, c.strayAt = mark, time.Now()
	c.mu.Lock()
	c.strays = strays
	c.mu.Unlock()
	c.Changed()
	return nil
}

func (c *Custody) recheckStrays() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recheck = true
}

// Surveyed reports whether a repair has looked for other users of the devices yet.
func (c *Custody) Surveyed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.surveyed
}

// Problems lists the lost records, and what the last repair could not mend.
func (c *Custody) Problems() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var problems []error
	for _, id := range slices.Sorted(maps.Keys(c.doubts)) {
		problems = append(problems, c.doubts[id])
	}
	return append(problems, c.problems...)
}

// Doubts lists the IDs of the holders whose records are lost. While there is one, every group
// that no record has counts as held. Acquire or Release of the ID ends the doubt.
func (c *Custody) Doubts() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.doubts))
}

func (c *Custody) inDoubt(id string) bool { return slices.Contains(c.Doubts(), id) }

func (c *Custody) settleDoubt(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.doubts[id] != nil {
		delete(c.doubts, id)
		c.recheck = true
	}
}
