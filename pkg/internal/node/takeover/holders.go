package takeover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// errUnchecked marks a failure to adopt that may have left records which the vendor's plugins have outdated.
var errUnchecked = errors.New("cannot tell yet what they have handed out")

func unchecked(err error) error { return fmt.Errorf("%w: %w", errUnchecked, err) }

// findByVendorName finds the device that the vendor's plugins would now call name.
func (t *Takeover) findByVendorName(name string) (npu.Address, error) {
	for _, device := range t.Inventory.Snapshot().Devices {
		if device.Name == name && name != "" {
			return device.Address, nil
		}
	}
	return "", fmt.Errorf("no NPU of this node is called %s", name)
}

// adoptHolder records a holder that one of the vendor's plugins has served, with the groups that its devices are in.
// It changes no group that exists, and does nothing for a holder that is recorded.
func (t *Takeover) adoptHolder(ctx context.Context, record ledger.Record) error {
	return t.Preparer.WithHolder(ctx, record.ID, func(holder prepare.Holder) error {
		if _, recorded := holder.Record(); recorded {
			return nil
		}
		if err := holder.Import(ctx, record, t.withPresentGroups); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Adopted a holder from the vendor's plugin",
			"holder", record.String(), "devices", record.AllDevices().Names())
		return nil
	})
}

// withPresentGroups returns the record with the groups that the vendor's plugin has left its devices in.
func (t *Takeover) withPresentGroups(record ledger.Record, readGroups func() (smi.Report, error)) (ledger.Record, error) {
	snapshot := t.Inventory.Snapshot()
	held := slices.DeleteFunc(record.ExclusiveDevices(), func(address npu.Address) bool {
		device, _ := snapshot.Device(address)
		return !device.NeedsGroup()
	})
	if record.Unprepared() || len(held) == 0 {
		return record, nil
	}
	report, err := readGroups()
	if err != nil {
		return record, err
	}
	groups, grouped := report.Groups(), false
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		grouped = grouped || held.Overlaps(groups[id])
		if held.Contains(groups[id]) {
			record = record.WithVendorGroup(groups[id], id)
		}
	}
	if record.Kind != v1alpha1.HolderClaim || len(record.Groups) > 0 {
		return record, nil
	}
	defaultGroup, err := t.Preparer.Root.DeviceNode(host.GroupNode)
	if err == nil && !grouped && t.Specs.givesGroup(record.ID, defaultGroup) {
		// The claim's running containers have group 0, and would lose their devices to any other group.
		record.Devices = slices.Clone(record.Devices)
		for i := range record.Devices {
			record.Devices[i].VendorGroup = ledger.DefaultGroup
		}
		return record, nil
	}
	// The kubelet does not prepare a claim again for a container's restart. So a claim whose group was lost needs
	// a new group now, unless its devices are at work without one.
	if t.Preparer.CheckNotInUse(record) == nil {
		record.Groups = []npu.Set{held}
	}
	return record, nil
}

// forget drops the record of an adopted holder that the vendor's plugin has since ended or served anew. It leaves
// the spec that the vendor's plugin wrote, and the groups, which may be a successor's by now.
func (t *Takeover) forget(ctx context.Context, id string) error {
	err := t.Preparer.WithHolder(ctx, id, func(holder prepare.Holder) error {
		if err := t.Specs.removeOurVersion(claimSpec(id)); err != nil {
			return err
		}
		return holder.Forget()
	})
	if err != nil {
		return unchecked(err)
	}
	return nil
}
