package custody

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/npu"
)

// Serve makes custody hand devices only to virtual machines, or only to containers, once commit has
// succeeded. It refuses while the other workload has a holder or one is being served.
func (c *Custody) Serve(forVMs bool, commit func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.acquiring > 0 || slices.ContainsFunc(c.ledger.Records(), func(r ledger.Record) bool { return r.Passthrough != forVMs }) {
		return errors.New("waiting for a pod that has just been given an NPU")
	}
	if err := commit(); err != nil {
		return err
	}
	c.forVMs = forVMs
	c.Inventory.SetPassthrough(forVMs)
	return nil
}

func fits(record ledger.Record, forVMs bool) error {
	switch {
	case record.Passthrough == forVMs:
		return nil
	case forVMs:
		return errors.New("this node's NPUs are for virtual machines, and these were asked for a container: " +
			"recreate the pod or, for a virtual machine, use a DeviceClass whose name starts with vfio-")
	}
	return errors.New("this node's NPUs are for containers, and these were asked for a virtual machine: recreate the pod")
}

// admitVM refuses devices that someone else has open, and notes the groups that a limits pod is given.
func (c *Custody) admitVM(record *ledger.Record, snapshot inventory.Snapshot) error {
	if _, recorded := c.ledger.Get(record.ID); !recorded && !c.inDoubt(record.ID) {
		if err := c.Idle(*record); err != nil {
			return err
		}
	}
	record.Grants = slices.Clone(record.Grants)
	for i, grant := range record.Grants {
		if device, _ := snapshot.Device(grant.Address); record.FromDevicePlugin() && grant.IOMMUGroup == "" {
			record.Grants[i].IOMMUGroup = device.IOMMUGroup
		}
	}
	return nil
}

// deliverToVM is deliver for devices that are passed through.
func (c *Custody) deliverToVM(record ledger.Record, snapshot inventory.Snapshot) (changed bool, err error) {
	byRequest := map[string][]npu.Device{}
	for _, grant := range record.Grants {
		device, _ := snapshot.Device(grant.Address)
		if device.Node.Path == "" {
			return false, fmt.Errorf("%s: %s", grant.Address.Name(), device.Problem)
		}
		if grant.IOMMUGroup != "" && grant.IOMMUGroup != device.IOMMUGroup {
			return false, fmt.Errorf("%s was in IOMMU group %s when the pod was admitted, and is now in group %s: recreate the pod",
				grant.Address.Name(), grant.IOMMUGroup, device.IOMMUGroup)
		}
		byRequest[grant.Request] = append(byRequest[grant.Request], device)
	}
	if record.FromDevicePlugin() {
		return c.Links.WriteVFIO(record.ID, byRequest[record.Grants[0].Request])
	}
	files := map[string]libs.Mount{}
	for request, devices := range byRequest {
		var rewritten bool
		if files[request], rewritten, err = c.Metadata.Write(record, request, devices); err != nil {
			return changed, err
		}
		changed = changed || rewritten
	}
	spec := cdi.Claim{UID: record.ID, Reboots: record.Reboots}
	if spec.Hook, err = c.writeHookFile(record, snapshot, nil); err != nil {
		return changed, err
	}
	for _, grant := range record.Grants {
		found, _ := snapshot.Device(grant.Address)
		spec.Devices = append(spec.Devices, cdi.Device{Address: grant.Address, Node: found.Node, Control: snapshot.Control, Metadata: files[grant.Request]})
	}
	rewritten, err := c.specs.Write(spec)
	return changed || rewritten, err
}

// findStrayVMs notes who has the IOMMU group of a device that no record has, so that it is not offered.
func (c *Custody) findStrayVMs(snapshot inventory.Snapshot, verify bool) error {
	c.mu.Lock()
	due := verify || c.recheck || time.Since(c.strayAt) >= strayPatience*c.Patience
	c.recheck = false
	c.mu.Unlock()
	if !due {
		return nil
	}
	held := ledger.HeldBy(c.ledger.Records())
	users, err := c.Root.Users()
	if err != nil {
		c.recheckStrays()
		return fmt.Errorf("look for other users of the NPUs: %w", err)
	}
	held = held.Union(ledger.HeldBy(c.ledger.Records())) // a holder may have come or gone meanwhile
	var strays []ledger.Record
	for _, user := range users {
		stray := ledger.Record{Kind: v1alpha1.HolderForeign, Name: user.String()}
		for _, device := range snapshot.Devices {
			if device.Node.Path != "" && !held.Has(device.Address) && user.Uses(device.Node) {
				stray.Grants = append(stray.Grants, ledger.Grant{Address: device.Address})
			}
		}
		if len(stray.Grants) > 0 {
			strays = append(strays, stray)
		}
	}
	c.mu.Lock()
	c.strays, c.strayAt = strays, time.Now()
	c.mu.Unlock()
	c.Changed()
	return nil
}
