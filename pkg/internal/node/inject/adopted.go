package inject

import (
	"errors"
	"slices"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// PreparedByVendor reports whether the vendor's DRA driver is the last to have written a claim's spec.
func (in *Injector) PreparedByVendor(id string) bool { return in.specs.IsForeign(cdi.VendorClaim(id)) }

// injectAdopted keeps the CDI names resolving that the kubelet has for an adopted holder.
func (in *Injector) injectAdopted(record ledger.Record, spec cdi.Claim) (changed bool, err error) {
	in.vendorSpecs.Lock()
	defer in.vendorSpecs.Unlock()
	in.mayHaveVendorSpecs = true
	if record.Kind == v1alpha1.HolderPod {
		if in.VendorLibraries && in.specs.IsForeign(cdi.Runtime) {
			return false, nil // The spec is the administrator's.
		}
		return in.specs.WriteLibraries(cdi.Runtime, spec.Mounts)
	}
	if changed, err = in.specs.WriteLibraries(cdi.Common, spec.Mounts); err != nil {
		return changed, err
	}
	rewritten, err := in.specs.WriteInherited(spec)
	return changed || rewritten, err
}

// RemoveUnusedVendorSpecs removes our versions of the vendor's shared specs once no adopted holder needs them.
func (in *Injector) RemoveUnusedVendorSpecs(holders *ledger.Ledger) error {
	in.vendorSpecs.Lock()
	defer in.vendorSpecs.Unlock()
	if !in.mayHaveVendorSpecs {
		return nil
	}
	in.mayHaveVendorSpecs = false
	var errs []error
	for kind, shared := range map[v1alpha1.HolderKind]cdi.VendorFile{v1alpha1.HolderPod: cdi.Runtime, v1alpha1.HolderClaim: cdi.Common} {
		if slices.ContainsFunc(holders.Records(), func(r ledger.Record) bool { return r.Adopted() && r.Kind == kind && !r.AllocatedOnly() }) {
			in.mayHaveVendorSpecs = true
		} else if err := in.specs.RemoveInherited(shared); err != nil {
			in.mayHaveVendorSpecs, errs = true, append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// VendorGave reports whether the vendor's spec for a claim gives its containers this device node.
func (in *Injector) VendorGave(id string, node npu.DeviceNode) bool {
	return in.specs.VendorGave(id, node)
}

// RemoveOwn is Remove for a holder that the vendor's plugin has served anew. It leaves the vendor's spec.
func (in *Injector) RemoveOwn(id string) error {
	return errors.Join(in.specs.RemoveOwn(id), in.removeHookFile(id))
}
