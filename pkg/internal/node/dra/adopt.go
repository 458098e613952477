package dra

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// Socket is where a DRA driver of this name serves the kubelet, the vendor's too.
func (p *Plugin) Socket() string { return filepath.Join(p.dir(), socket) }

// VendorServedSince reports whether the vendor's driver has written its checkpoint after a time.
func (p *Plugin) VendorServedSince(since time.Time) bool {
	info, err := os.Stat(filepath.Join(p.dir(), "checkpoint.json"))
	return err == nil && !info.ModTime().Before(since)
}

// Adopt takes over the claims that were allocated from the vendor's slice, and reports whether there
// are any. One that the vendor's driver had yet to prepare is prepared now, to keep its chips from others.
func (p *Plugin) Adopt(ctx context.Context) (found bool, err error) {
	claims, err := p.allocated(ctx)
	errs := []error{err}
	for _, claim := range claims {
		record, err := p.recordOf(claim)
		switch _, known := p.Custody.Record(record.ID); {
		case err != nil:
		case !record.HasLegacyNames() || known:
		case p.Custody.Legacy().HasClaim(record.ID):
			errs = append(errs, p.Custody.Adopt(ctx, record))
		default:
			if record, err = p.plan(ctx, claim, map[types.NamespacedName]*resourceapi.ResourceClaim{}); err == nil {
				err = p.Custody.Acquire(ctx, record)
			}
		}
		// One claim must not keep the plugin from the kubelet, which needs it to end that claim's pod.
		// Its group protects a running one, and the ledger refuses one that comes too late.
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot adopt a claim", "claim", klog.KObj(claim))
		}
		found = found || record.HasLegacyNames()
	}
	return found, errors.Join(errs...)
}

// grantOf finds the chip behind a device of a claim. A name of the vendor's means the chip that had
// it when the claim was first recorded, since names move.
func (p *Plugin) grantOf(claim *resourceapi.ResourceClaim, name string) (ledger.Grant, error) {
	if !npu.IsDriverName(name) {
		address, err := npu.ParseName(name)
		return ledger.Grant{Address: address}, err
	}
	stored, _ := p.Custody.Record(string(claim.UID))
	if i := slices.IndexFunc(stored.Grants, func(g ledger.Grant) bool { return g.Alias == name }); i >= 0 {
		return ledger.Grant{Address: stored.Grants[i].Address, Alias: name}, nil
	}
	for _, device := range p.Custody.Inventory.Snapshot().Devices {
		if device.Name == name {
			return ledger.Grant{Address: device.Address, Alias: name}, nil
		}
	}
	return ledger.Grant{}, fmt.Errorf("no NPU is called %s now", name)
}
