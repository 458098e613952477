package dra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/npu"
)

// vendorCheckpoint is where the vendor's driver of the same name lists its prepared claims. It has a
// checksum, and stays as it is while it lists a claim that the driver would need if it came back.
const vendorCheckpoint = "checkpoint.json"

// VendorRan returns when the vendor's driver last wrote its checkpoint, if it ever did.
func (p *Plugin) VendorRan() (time.Time, bool) {
	info, err := os.Stat(filepath.Join(p.dir(), vendorCheckpoint))
	if err != nil {
		return time.Time{}, false
	}
	return info.ModTime(), true
}

func (p *Plugin) vendorClaims() map[string]json.RawMessage {
	var checkpoint struct {
		V1 struct{ PreparedClaims map[string]json.RawMessage }
	}
	if data, err := os.ReadFile(filepath.Join(p.dir(), vendorCheckpoint)); err == nil {
		_ = json.Unmarshal(data, &checkpoint) // the CDI specs tell too
	}
	return checkpoint.V1.PreparedClaims
}

// vendorPrepared reports whether the vendor's driver has left a sign of having prepared the claim.
func (p *Plugin) vendorPrepared(uid string) bool {
	_, listed := p.vendorClaims()[uid]
	return listed || slices.Contains(cdi.VendorClaims(p.Preparer.CDIDir), uid)
}

// DropVendorCheckpoint removes that file once no adopted claim is prepared. Call it only after Adopt.
// A driver that came back would answer for a named claim from it, with devices and specs that are gone.
func (p *Plugin) DropVendorCheckpoint() error {
	adopted := func(record ledger.Record) bool {
		return record.Adopted() && record.Kind == v1alpha1.HolderClaim && !record.AllocatedOnly()
	}
	if slices.ContainsFunc(p.Preparer.Records(), adopted) || len(p.vendorClaims()) == 0 {
		return nil
	}
	return host.RemoveFile(filepath.Join(p.dir(), vendorCheckpoint))
}

// recordOf finds the devices that a claim has by the vendor's names in its record, since those names
// move, and on the host only if it has none yet.
func (p *Plugin) recordOf(claim *resourceapi.ResourceClaim) (ledger.Record, error) {
	return recordOf(claim, p.DriverName, p.NodeName, func(name string) (npu.Address, error) {
		stored, _ := p.Preparer.Record(string(claim.UID))
		for _, grant := range stored.Devices {
			if grant.VendorName == name {
				return grant.Address, nil
			}
		}
		return p.Preparer.Locate(name)
	})
}

// Adopt records the claims that were allocated from the slice of the vendor's driver, prepared or not.
// It drops the records that that driver has outdated, and its CDI specs of claims that are no longer allocated.
func (p *Plugin) Adopt(ctx context.Context) error {
	if !p.HasServed() {
		return nil
	}
	specs, recorded := cdi.VendorClaims(p.Preparer.CDIDir), p.Preparer.Records()
	claims, err := p.allocated(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", prepare.ErrUnchecked, err)
	}
	allocated := map[string]*resourceapi.ResourceClaim{}
	for _, claim := range claims {
		allocated[string(claim.UID)] = claim
	}
	var errs []error
	for _, stored := range recorded {
		if stored.Adopted() && stored.Kind == v1alpha1.HolderClaim && p.isOutdated(stored, allocated[stored.ID]) {
			errs = append(errs, p.Preparer.Forget(ctx, stored.ID))
		}
	}
	for _, claim := range claims {
		record, err := p.recordOf(claim)
		if err == nil && record.Adopted() {
			err = p.adopt(ctx, record)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", record, err))
		}
	}
	for _, id := range specs {
		if _, recorded := p.Preparer.Record(id); !recorded && allocated[id] == nil {
			errs = append(errs, p.Preparer.Unprepare(ctx, id))
		}
	}
	return errors.Join(errs...)
}

func (p *Plugin) isOutdated(stored ledger.Record, claim *resourceapi.ResourceClaim) bool {
	if claim == nil || p.Preparer.Injector.PreparedByVendor(stored.ID) {
		return true
	}
	claimed, err := p.recordOf(claim)
	return err != nil || !sameDevices(stored, claimed)
}

func (p *Plugin) adopt(ctx context.Context, record ledger.Record) error {
	if record.Passthrough {
		return errors.New("a virtual machine's claim cannot be taken over")
	}
	if p.vendorPrepared(record.ID) {
		record.BootID = p.BootID
	}
	return p.Preparer.Adopt(ctx, record)
}

// sameDevices reports whether a stored record is that of the claim's present allocation.
func sameDevices(stored, claimed ledger.Record) bool {
	return slices.EqualFunc(stored.Devices, claimed.Devices, func(a, b ledger.AllocatedDevice) bool {
		a.VendorGroup = 0
		return a == b
	})
}
