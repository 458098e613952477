package agent

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// maxDevices is what one ResourceSlice holds: four times the largest server.
const maxDevices = 128

// view is the node as the offer loop last saw it. The status and the probes are made from it.
type view struct {
	at       time.Time
	snapshot inventory.Snapshot
	devices  []assessed
	holders  []ledger.Record
	problems []error
	// filesError says why containers cannot be given the driver's files.
	filesError error

	spec       v1alpha1.RBLNNodeSpec
	generation int64
	nodeUID    types.UID

	// active is the API whose holders the node may have, and changing what a change from it waits for.
	active   v1alpha1.API
	changing error
	// api is the API in use. It is ready, as apiSummary describes, unless there is an apiError.
	api        v1alpha1.API
	apiError   error
	apiSummary string
	// remembered says, under DRA, why the kubelet may still count the NPUs as a device plugin's.
	remembered error
}

// instructed reports whether the controller has written the spec.
func (v *view) instructed() bool { return v.spec.API != "" }

// assessed is a device with what stands between it and a new pod.
type assessed struct {
	npu.Device
	held bool
	// withheld says why the device is kept from the scheduler, which would think it free.
	withheld string
}

func assess(snapshot inventory.Snapshot, holders []ledger.Record, filesError error) []assessed {
	devices := snapshot.Devices
	var recorded npu.Set
	withheld := map[npu.Address]string{}
	for _, holder := range holders {
		if holder.ID != "" {
			recorded = recorded.Union(holder.Held())
			continue
		}
		for _, address := range holder.Held() {
			withheld[address] = "in use by " + holder.String()
		}
	}
	for _, holder := range holders {
		for _, address := range holder.Grouped().Without(recorded) {
			withheld[address] = fmt.Sprintf("still in the RSD group of %s", holder)
		}
	}
	all := make([]assessed, min(len(devices), maxDevices))
	for i := range all {
		address := devices[i].Address
		all[i] = assessed{Device: devices[i], held: recorded.Has(address), withheld: withheld[address]}
		if filesError != nil {
			all[i].Problem = cmp.Or(all[i].Problem, "the driver's files are missing")
		} else if snapshot.SMIBroken && !all[i].held {
			all[i].withheld = cmp.Or(all[i].withheld, "rbln-smi keeps failing, so no RSD group can be made")
		}
	}
	return all
}

// forDRA lists the devices that the scheduler should know of, healthy or not.
func (v *view) forDRA() []npu.Device {
	var devices []npu.Device
	for _, device := range v.devices {
		if device.withheld == "" {
			devices = append(devices, device.Device)
		}
	}
	return devices
}

// forDevicePlugin lists every device, so that the Node's capacity stays the count of chips. The
// kubelet knows only healthy and not, so anything that keeps a device from new pods is a problem.
func (v *view) forDevicePlugin(problem string) []npu.Device {
	devices := make([]npu.Device, len(v.devices))
	for i, device := range v.devices {
		devices[i] = device.Device
		devices[i].Problem = cmp.Or(problem, device.Problem, device.withheld)
	}
	return devices
}
