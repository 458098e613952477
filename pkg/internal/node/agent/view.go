package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// maxDevices is what one ResourceSlice holds: four times the largest server.
const maxDevices = 128

// State is the node as the offer loop last saw it. The status and the probes are made from it.
type State struct {
	Now      time.Time
	Snapshot inventory.Snapshot
	OS       v1alpha1.NodeOS
	Driver   v1alpha1.NodeDriver
	Devices  []DeviceStatus
	Holders  []ledger.Record
	Problems []error
	// HeldVFs maps each virtual function that has a holder to its chip.
	HeldVFs map[npu.Address]npu.Address
	// LibrariesError says why containers cannot be given the driver's files.
	LibrariesError error
	// StateDirError says why no new holder can be recorded.
	StateDirError error
	// RuntimeError says why the container runtime would not give containers their devices.
	RuntimeError error
	// annotationError names the entries of the out-of-service list that match no device.
	annotationError error

	Spec       v1alpha1.RBLNNodeSpec
	Generation int64
	NodeUID    types.UID

	Takeover *takeover
	// ActiveAPI is the API whose holders the node may have, and changing what a change from it waits for.
	ActiveAPI v1alpha1.API
	changing  error
	// changeBegan is when the agent saw the present change of API or workload begin.
	changeBegan time.Time
	// Workload is the one whose holders it may have, and obstructions what keeps devices from its driver.
	Workload     *Workload
	BindFailures BindFailures
	// withdrawnAt is when the agent saw the present withdrawal begin, and draining what that waits for.
	withdrawnAt time.Time
	draining    error
	// UnloadPermitted says that the module may be unloaded at any moment.
	UnloadPermitted bool
	// API is the API in use. It is ready, as apiSummary describes, unless there is an apiError.
	API        v1alpha1.API
	apiError   error
	apiSummary string
	// remembered says, under DRA, why the kubelet may still count the NPUs as a device plugin's.
	remembered error
}

// HasSpec reports whether the controller has written the spec.
func (v *State) HasSpec() bool { return v.Spec.API != "" }

// DeviceStatus is a device with what stands between it and a new pod. Its Problem is the steady one.
type DeviceStatus struct {
	npu.Device
	Verdict health.Verdict
	Held    bool
	// adopted says that its holder knows it by the vendor's name, so that the scheduler would think it free.
	adopted bool
	// Withheld says why a device that may be healthy is kept from the scheduler.
	Withheld string
	// Label is its name in metrics.
	Label string
}

func (v *State) assess(verdicts map[npu.Address]health.Verdict) {
	recorded := ledger.HeldBy(slices.DeleteFunc(slices.Clone(v.Holders), func(holder ledger.Record) bool { return holder.ID == "" }))
	adopted := ledger.HeldBy(slices.DeleteFunc(slices.Clone(v.Holders), func(holder ledger.Record) bool { return !holder.Adopted() }))
	withheld := map[npu.Address]string{}
	for _, holder := range v.Holders {
		if holder.ID != "" {
			continue
		}
		for _, address := range holder.ExclusiveDevices() {
			withheld[address] = "in use by " + holder.String()
		}
	}
	for _, holder := range v.Holders {
		for _, address := range holder.Grouped().Without(recorded) {
			withheld[address] = fmt.Sprintf("still in the RSD group of %s", holder)
		}
	}
	var outOfService npu.Set
	named := slices.Clone(v.Snapshot.Devices)
	for i, device := range named {
		named[i].Serial = cmp.Or(device.Serial, v.Workload.Serials[device.Address])
	}
	for _, address := range v.Workload.Faulty {
		withheld[address] = "it was faulty when the node changed to virtual machines: repair it, and reboot the node"
	}
	outOfService, v.annotationError = health.OutOfService(v.Spec.OutOfService, named)
	for _, address := range outOfService {
		withheld[address] = "taken out of service by the annotation " + v1alpha1.OutOfServiceAnnotation
	}
	for _, device := range v.Snapshot.Devices[:min(len(v.Snapshot.Devices), maxDevices)] {
		d := DeviceStatus{Device: device, Verdict: verdicts[device.Address], Held: recorded.Has(device.Address), Withheld: withheld[device.Address]}
		d.adopted, d.Withheld = adopted.Has(d.Address), cmp.Or(d.Withheld, v.MissingVF(d.Address))
		if d.Problem = d.Verdict.Problem; v.LibrariesError != nil {
			d.Problem = cmp.Or(d.Problem, "the driver's files are missing")
		} else if v.Snapshot.Driver.Orphaned && !d.Held {
			d.Withheld = cmp.Or(d.Withheld, "the driver pod is down")
		} else if v.Snapshot.SMIBroken && !d.Held {
			d.Withheld = cmp.Or(d.Withheld, "rbln-smi keeps failing, so no RSD group can be made")
		}
		if v.StateDirError != nil && !d.Held {
			d.Withheld = cmp.Or(d.Withheld, "the state directory cannot be written")
		}
		if v.RuntimeError != nil && v.ActiveAPI != v1alpha1.APIDevicePlugin {
			d.Withheld = cmp.Or(d.Withheld, "the CDI check has not passed")
		}
		v.Devices = append(v.Devices, d)
	}
}

func (v *State) selectDevices(keep func(DeviceStatus) bool) []npu.Device {
	var devices []npu.Device
	for _, device := range v.Devices {
		if keep(device) {
			devices = append(devices, device.Device)
		}
	}
	return devices
}

// forDevicePlugin lists every device, so that the Node's capacity stays the count of chips. The
// kubelet knows only healthy and not, so one that is not offered is given a problem.
func (v *State) forDevicePlugin(offered func(DeviceStatus) bool) []npu.Device {
	devices := make([]npu.Device, len(v.Devices))
	for i, device := range v.Devices {
		if devices[i] = device.Device; !offered(device) {
			devices[i].Problem = "not offered"
		} else if device.Held && device.VFIO && !device.Verdict.Fault && v.awaitsBinding(device.Device) {
			// After a reboot the kubelet would fail its pod for good, where a refused start is tried again.
			devices[i].Problem = ""
		}
	}
	return devices
}
