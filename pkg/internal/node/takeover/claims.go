package takeover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/npu"
)

// vendorCheckpoint is where the vendor's DRA driver, which has the same name as ours, lists its prepared claims.
// The file has a checksum, so it stays as it is while it lists a claim that the driver would need if it came back.
const vendorCheckpoint = "checkpoint.json"

func (t *Takeover) vendorCheckpointPath() string { return filepath.Join(t.DRA.Dir(), vendorCheckpoint) }

// checkpointedClaims returns the claims in the vendor's checkpoint, by UID.
func (t *Takeover) checkpointedClaims() map[string]json.RawMessage {
	var checkpoint struct {
		V1 struct{ PreparedClaims map[string]json.RawMessage }
	}
	if data, err := os.ReadFile(t.vendorCheckpointPath()); err == nil {
		_ = json.Unmarshal(data, &checkpoint) // If the file is damaged, the CDI specs still show the prepared claims.
	}
	return checkpoint.V1.PreparedClaims
}

// dropVendorCheckpoint removes the vendor's checkpoint once no adopted claim is prepared. A driver that came back
// would answer for a named claim from that file, with devices and specs that are gone.
func (t *Takeover) dropVendorCheckpoint() error {
	isPreparedClaim := func(record ledger.Record) bool { return isAdoptedClaim(record) && !record.Unprepared() }
	if slices.ContainsFunc(t.Preparer.Records(), isPreparedClaim) || len(t.checkpointedClaims()) == 0 {
		return nil
	}
	return host.RemoveFile(t.vendorCheckpointPath())
}

func isAdoptedClaim(record ledger.Record) bool {
	return record.Adopted() && record.Kind == v1alpha1.HolderClaim
}

// FindDevice implements [dra.Adopter]. The vendor's names move between chips, so the claim's record decides, and the
// host is asked only for a claim that has no record yet.
func (t *Takeover) FindDevice(claimUID, name string) (npu.Address, error) {
	stored, _ := t.Preparer.Record(claimUID)
	for _, allocated := range stored.Devices {
		if allocated.VendorName == name {
			return allocated.Address, nil
		}
	}
	return t.findByVendorName(name)
}

// AdoptClaim implements [dra.Adopter].
func (t *Takeover) AdoptClaim(ctx context.Context, record ledger.Record) error {
	if record.Passthrough {
		return errors.New("a virtual machine's claim cannot be taken over")
	}
	_, inCheckpoint := t.checkpointedClaims()[record.ID]
	if inCheckpoint || slices.Contains(t.Specs.claims(), record.ID) {
		record.BootID = t.DRA.BootID // The vendor's driver has prepared the claim.
	}
	return t.adoptHolder(ctx, record)
}

// UnprepareAdoptedClaim implements [dra.Adopter]. The claim keeps its devices for as long as it stays allocated,
// because the scheduler knows them by the vendor's names and would book them again by ours.
func (t *Takeover) UnprepareAdoptedClaim(ctx context.Context, uid string) error {
	return t.Preparer.WithHolder(ctx, uid, func(holder prepare.Holder) error { return holder.UnprepareAndKeepDevices(ctx) })
}

// adoptClaims records the claims that were allocated from the slice of the vendor's driver, prepared or not. It drops
// the records which that driver has outdated, and that driver's CDI specs of claims that are no longer allocated.
func (t *Takeover) adoptClaims(ctx context.Context) error {
	if !t.DRA.HasServed() {
		return nil
	}
	withSpecs, records := t.Specs.claims(), t.Preparer.Records()
	claims, err := t.DRA.ListAllocated(ctx)
	if err != nil {
		return unchecked(err)
	}
	allocated := map[string]*resourceapi.ResourceClaim{}
	for _, claim := range claims {
		allocated[string(claim.UID)] = claim
	}
	var errs []error
	for _, stored := range records {
		if isAdoptedClaim(stored) && t.isOutdated(stored, allocated[stored.ID]) {
			errs = append(errs, t.forget(ctx, stored.ID))
		}
	}
	for _, claim := range claims {
		record, err := t.DRA.RecordOf(claim)
		if err == nil && record.Adopted() {
			err = t.AdoptClaim(ctx, record)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", record, err))
		}
	}
	for _, id := range withSpecs {
		if _, recorded := t.Preparer.Record(id); !recorded && allocated[id] == nil {
			errs = append(errs, t.Preparer.Unprepare(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// isOutdated reports whether the claim has been deallocated, allocated anew or prepared by the vendor's driver since
// its record was written. claim is nil if it is not allocated here.
func (t *Takeover) isOutdated(stored ledger.Record, claim *resourceapi.ResourceClaim) bool {
	if claim == nil || t.Specs.isVendorsVersion(claimSpec(stored.ID)) {
		return true
	}
	claimed, err := t.DRA.RecordOf(claim)
	return err != nil || !stored.HasDevicesOf(claimed)
}
