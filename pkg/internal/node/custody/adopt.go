package custody

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
)

// Adopt records a holder that the vendor's plugin has started, with its devices' groups as they are.
// Its containers may be running, so it changes no group and asks nothing of the devices' health.
// The next repair takes it from there.
func (c *Custody) Adopt(ctx context.Context, record ledger.Record) error {
	endTurn, err := c.turns.take(ctx, record.ID)
	if err != nil {
		return err
	}
	defer endTurn()
	if _, known := c.ledger.Get(record.ID); known {
		return nil
	}
	report, err := c.SMI.Groups(ctx)
	if err != nil {
		return fmt.Errorf("read the RSD group of %s: %w", record, err)
	}
	record.Adopted, record.Groups = true, nil
	if record.BootID, err = c.Root.BootID(); err != nil {
		return err
	}
	groups := report.Groups()
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		if groups[id].Overlaps(record.Held()) {
			record.Groups = append(record.Groups, groups[id])
		}
	}
	defer c.Changed()
	defer c.recheckStrays()
	return c.ledger.Put(record)
}

// Legacy returns the CDI specs under the vendor's names.
func (c *Custody) Legacy() cdi.Legacy { return cdi.Legacy{Dir: c.CDIDir, Driver: c.Metadata.Driver} }

// trustAdopted lets the first look at an adopted holder's group take it as it is, with its users.
func (c *Custody) trustAdopted(record ledger.Record) {
	if !record.Adopted {
		return
	}
	for _, group := range record.Groups {
		if _, intact := c.groups.Known(group); !intact {
			c.groups.Trust(group)
		}
	}
}

// deliverLegacy writes what the vendor's answer to the kubelet refers to. devices has one entry for each grant.
func (c *Custody) deliverLegacy(record ledger.Record, snapshot inventory.Snapshot, devices []cdi.Device, mounts []libs.Mount) error {
	if record.Kind == v1alpha1.HolderPod {
		return c.Legacy().WriteRuntime(mounts)
	}
	var names []string
	for i, grant := range record.Grants {
		names = append(names, grant.Alias)
		if chip, _ := snapshot.Device(grant.Address); record.Adopted && chip.NeedsGroup() && !grant.Admin && !record.Grouped().Has(grant.Address) {
			devices[i].Group, _ = c.Root.Node(host.GroupNode) // the vendor's plugin gave it the default group
		}
	}
	return c.Legacy().WriteClaim(record.ID, names, devices, mounts)
}

func (c *Custody) dropLegacy() {
	if !slices.ContainsFunc(c.ledger.Records(), ledger.Record.HasLegacyNames) {
		c.Legacy().RemoveShared()
	}
}
