package custody

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// ErrUnchecked marks a failure to adopt that may have left records which the vendor's plugins have outdated.
var ErrUnchecked = errors.New("cannot tell yet what they have handed out")

// Locate finds the device that the vendor's plugins would now call name.
func (c *Custody) Locate(name string) (npu.Address, error) {
	for _, device := range c.Inventory.Snapshot().Devices {
		if device.Name == name && name != "" {
			return device.Address, nil
		}
	}
	return "", fmt.Errorf("no NPU of this node is called %s", name)
}

// Adopt records a holder that one of the vendor's plugins has served, with the groups that its devices
// are in. It changes no group that exists, and does nothing for a holder that is recorded.
func (c *Custody) Adopt(ctx context.Context, record ledger.Record) error {
	unlock, err := c.locks.Lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if _, recorded := c.ledger.Get(record.ID); recorded {
		return nil
	}
	defer c.Changed()
	leave, err := c.enter(record)
	if err != nil {
		return err
	}
	defer leave()
	if !record.Dormant() {
		if err := c.inheritGroups(ctx, &record); err != nil {
			return err
		}
	}
	if err := c.ledger.Put(record); err != nil {
		return err
	}
	c.reserveGroups(record)
	for _, group := range record.Groups {
		if record.VendorGroup(group) != 0 {
			c.groups.Trust(group) // a note from an earlier takeover may still have its ID
		}
	}
	c.settleDoubt(record.ID)
	c.recheckStrays()
	klog.FromContext(ctx).Info("Adopted a holder from the vendor's plugin", "holder", record.String(), "devices", record.Seen().Names())
	_, _ = c.rebuild(ctx, record, &repairPass{}) // the next repair tries again, and reports
	return nil
}

func (c *Custody) inheritGroups(ctx context.Context, record *ledger.Record) error {
	snapshot := c.Inventory.Snapshot()
	held := slices.DeleteFunc(record.Held(), func(address npu.Address) bool {
		device, _ := snapshot.Device(address)
		return !device.NeedsGroup()
	})
	if len(held) == 0 {
		return nil
	}
	report, err := c.groups.Read(ctx)
	if err != nil {
		return err
	}
	groups, grouped := report.Groups(), false
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		grouped = grouped || held.Overlaps(groups[id])
		if held.Contains(groups[id]) {
			*record = record.WithVendorGroup(groups[id], id)
		}
	}
	if record.Kind != v1alpha1.HolderClaim || len(record.Groups) > 0 {
		return nil
	}
	// Its running containers have group 0, and would lose their devices to any other.
	if shared, err := c.Root.Node(host.GroupNode); err == nil && !grouped && c.specs.VendorGave(record.ID, shared) {
		record.Grants = slices.Clone(record.Grants)
		for i := range record.Grants {
			record.Grants[i].VendorGroup = ledger.DefaultGroup
		}
		return nil
	}
	// The kubelet does not prepare a claim again for a container's restart, so one whose group was lost
	// needs another now, unless its devices are at work without.
	if c.Idle(*record) == nil {
		record.Groups = []npu.Set{held}
	}
	return nil
}

// Disown drops the record of an adopted holder that the vendor's plugin has since ended or served
// anew. It leaves the groups, which may be a successor's by now.
func (c *Custody) Disown(ctx context.Context, id string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w: %w", ErrUnchecked, err)
		}
	}()
	unlock, err := c.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.Changed()
	if err := errors.Join(c.specs.RemoveOwn(id), c.removeHookFile(id)); err != nil {
		return err
	}
	if err := c.ledger.Delete(id); err != nil {
		return err
	}
	c.forgetServed(id)
	c.groups.Forget(c.wantedGroups())
	return nil
}

// PreparedByVendor reports whether the vendor's DRA driver is the last to have written a claim's spec.
func (c *Custody) PreparedByVendor(id string) bool { return c.specs.IsForeign(cdi.VendorClaim(id)) }

// reserveGroups makes an adopted holder's groups ours, under the IDs that they had.
func (c *Custody) reserveGroups(record ledger.Record) {
	for _, group := range record.Groups {
		if id := record.VendorGroup(group); id != 0 {
			c.groups.Reserve(id, group)
		}
	}
}

// Unprepare is Release for a claim that may stay allocated. An adopted one keeps its devices until it
// no longer is: the scheduler knows them by the vendor's names, and would book them again by ours.
func (c *Custody) Unprepare(ctx context.Context, id string) error {
	if record, _ := c.ledger.Get(id); !record.Adopted() {
		return c.Release(ctx, id)
	}
	unlock, err := c.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.Changed()
	record, found := c.ledger.Get(id)
	if err := c.retract(id); err != nil || !found {
		return err
	}
	dormant := record
	dormant.BootID, dormant.Reboots, dormant.Grants = "", 0, slices.Clone(record.Grants)
	dormant.Groups, dormant.Closed, dormant.Staged = nil, nil, false
	for i := range dormant.Grants {
		dormant.Grants[i].VendorGroup = 0
	}
	if err := c.ledger.Put(dormant); err != nil {
		// A full disk must not keep the pod from terminating. The record and its groups go with the allocation.
		klog.FromContext(ctx).Error(err, "Cannot note that a claim is unprepared", "holder", record.String())
		return nil
	}
	c.forgetServed(id)
	c.vacate(ctx, id, ownGroups(record))
	return nil
}

// deliverInherited keeps the CDI names resolving that the kubelet has for an adopted holder.
func (c *Custody) deliverInherited(record ledger.Record, spec cdi.Claim) (changed bool, err error) {
	c.sharing.Lock()
	defer c.sharing.Unlock()
	c.mayShare = true
	if record.Kind == v1alpha1.HolderPod {
		if c.VendorLibraries && c.specs.IsForeign(cdi.Runtime) {
			return false, nil // it is the administrator's
		}
		return c.specs.WriteLibraries(cdi.Runtime, spec.Mounts)
	}
	if changed, err = c.specs.WriteLibraries(cdi.Common, spec.Mounts); err != nil {
		return changed, err
	}
	rewritten, err := c.specs.WriteInherited(spec)
	return changed || rewritten, err
}

// retractShared removes our versions of the vendor's shared specs once no adopted holder needs them.
func (c *Custody) retractShared() error {
	c.sharing.Lock()
	defer c.sharing.Unlock()
	if !c.mayShare {
		return nil
	}
	c.mayShare = false
	var errs []error
	for kind, shared := range map[v1alpha1.HolderKind]cdi.VendorFile{v1alpha1.HolderPod: cdi.Runtime, v1alpha1.HolderClaim: cdi.Common} {
		if slices.ContainsFunc(c.ledger.Records(), func(r ledger.Record) bool { return r.Adopted() && r.Kind == kind && !r.Dormant() }) {
			c.mayShare = true
		} else if err := c.specs.RemoveInherited(shared); err != nil {
			c.mayShare, errs = true, append(errs, err)
		}
	}
	return errors.Join(errs...)
}
