package inject

import (
	"fmt"

	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/npu"
)

// injectVM is Inject for devices that are passed through.
func (in *Injector) injectVM(record ledger.Record, snapshot inventory.Snapshot) (changed bool, err error) {
	byRequest := map[string][]npu.Device{}
	for _, allocated := range record.Devices {
		device, _ := snapshot.Device(allocated.Address)
		if device.Node.Path == "" {
			return false, fmt.Errorf("%s: %s", allocated.Address.Name(), device.Problem)
		}
		if allocated.IOMMUGroup != "" && allocated.IOMMUGroup != device.IOMMUGroup {
			return false, fmt.Errorf("%s was in IOMMU group %s when the pod was admitted, and is now in group %s: recreate the pod",
				allocated.Address.Name(), allocated.IOMMUGroup, device.IOMMUGroup)
		}
		byRequest[allocated.Request] = append(byRequest[allocated.Request], device)
	}
	if record.FromDevicePlugin() {
		return in.Links.writeVFIO(record.ID, byRequest[record.Devices[0].Request])
	}
	files := map[string][]libs.Mount{}
	for request, devices := range byRequest {
		mounts, rewritten, err := in.Metadata.Write(record, request, devices)
		if err != nil {
			return changed, err
		}
		files[request] = mounts
		changed = changed || rewritten
	}
	spec := cdi.Claim{UID: record.ID, Reboots: record.Reboots}
	spec.Hook, err = in.writeHookFile(record, snapshot, nil)
	if err != nil {
		return changed, err
	}
	for _, allocated := range record.Devices {
		found, _ := snapshot.Device(allocated.Address)
		spec.Devices = append(spec.Devices, cdi.Device{
			Address: allocated.Address, Node: found.Node, Control: snapshot.Control, Metadata: files[allocated.Request],
		})
	}
	rewritten, err := in.specs.Write(spec)
	return changed || rewritten, err
}
