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

// view is the node as the offer loop last saw it. The status and the probes are made from it.
type view struct {
	at       time.Time
	snapshot inventory.Snapshot
	os       v1alpha1.NodeOS
	driver   v1alpha1.NodeDriver
	devices  []assessed
	holders  []ledger.Record
	problems []error
	// heldVFs maps each virtual function that has a holder to its chip.
	heldVFs map[npu.Address]npu.Address
	// filesError says why containers cannot be given the driver's files.
	filesError error
	// stateDirError says why no new holder can be recorded.
	stateDirError error
	// runtimeError says why the container runtime would not give containers their devices.
	runtimeError error
	// annotationError names the entries of the out-of-service list that match no device.
	annotationError error

	spec       v1alpha1.RBLNNodeSpec
	generation int64
	nodeUID    types.UID

	takeover *takeover
	// active is the API whose holders the node may have, and changing what a change from it waits for.
	active   v1alpha1.API
	changing error
	// changeBegan is when the agent saw the present change of API or workload begin.
	changeBegan time.Time
	// workload is the one whose holders it may have, and obstructions what keeps devices from its driver.
	workload     *workload
	obstructions obstructions
	// withdrawnAt is when the agent saw the present withdrawal begin, and draining what that waits for.
	withdrawnAt time.Time
	draining    error
	// sealed says that the module may be unloaded at any moment.
	sealed bool
	// api is the API in use. It is ready, as apiSummary describes, unless there is an apiError.
	api        v1alpha1.API
	apiError   error
	apiSummary string
	// remembered says, under DRA, why the kubelet may still count the NPUs as a device plugin's.
	remembered error
}

// instructed reports whether the controller has written the spec.
func (v *view) instructed() bool { return v.spec.API != "" }

// assessed is a device with what stands between it and a new pod. Its Problem is the steady one.
type assessed struct {
	npu.Device
	verdict health.Verdict
	held    bool
	// adopted says that its holder knows it by the vendor's name, so that the scheduler would think it free.
	adopted bool
	// withheld says why a device that may be healthy is kept from the scheduler.
	withheld string
	// label is its name in metrics.
	label string
}

func (v *view) assess(verdicts map[npu.Address]health.Verdict) {
	recorded := ledger.HeldBy(slices.DeleteFunc(slices.Clone(v.holders), func(holder ledger.Record) bool { return holder.ID == "" }))
	adopted := ledger.HeldBy(slices.DeleteFunc(slices.Clone(v.holders), func(holder ledger.Record) bool { return !holder.Adopted() }))
	withheld := map[npu.Address]string{}
	for _, holder := range v.holders {
		if holder.ID != "" {
			continue
		}
		for _, address := range holder.Held() {
			withheld[address] = "in use by " + holder.String()
		}
	}
	for _, holder := range v.holders {
		for _, address := range holder.Grouped().Without(recorded) {
			withheld[address] = fmt.Sprintf("still in the RSD group of %s", holder)
		}
	}
	var outOfService npu.Set
	named := slices.Clone(v.snapshot.Devices)
	for i, device := range named {
		named[i].Serial = cmp.Or(device.Serial, v.workload.Serials[device.Address])
	}
	for _, address := range v.workload.Faulty {
		withheld[address] = "it was faulty when the node changed to virtual machines: repair it, and reboot the node"
	}
	outOfService, v.annotationError = health.OutOfService(v.spec.OutOfService, named)
	for _, address := range outOfService {
		withheld[address] = "taken out of service by the annotation " + v1alpha1.OutOfServiceAnnotation
	}
	for _, device := range v.snapshot.Devices[:min(len(v.snapshot.Devices), maxDevices)] {
		d := assessed{Device: device, verdict: verdicts[device.Address], held: recorded.Has(device.Address), withheld: withheld[device.Address]}
		d.adopted, d.withheld = adopted.Has(d.Address), cmp.Or(d.withheld, v.missingVF(d.Address))
		if d.Problem = d.verdict.Problem; v.filesError != nil {
			d.Problem = cmp.Or(d.Problem, "the driver's files are missing")
		} else if v.snapshot.Driver.Orphaned && !d.held {
			d.withheld = cmp.Or(d.withheld, "the driver pod is down")
		} else if v.snapshot.SMIBroken && !d.held {
			d.withheld = cmp.Or(d.withheld, "rbln-smi keeps failing, so no RSD group can be made")
		}
		if v.stateDirError != nil && !d.held {
			d.withheld = cmp.Or(d.withheld, "the state directory cannot be written")
		}
		if v.runtimeError != nil && v.active != v1alpha1.APIDevicePlugin {
			d.withheld = cmp.Or(d.withheld, "the CDI check has not passed")
		}
		v.devices = append(v.devices, d)
	}
}

func (v *view) selectDevices(keep func(assessed) bool) []npu.Device {
	var devices []npu.Device
	for _, device := range v.devices {
		if keep(device) {
			devices = append(devices, device.Device)
		}
	}
	return devices
}

// forDevicePlugin lists every device, so that the Node's capacity stays the count of chips. The
// kubelet knows only healthy and not, so one that is not offered is given a problem.
func (v *view) forDevicePlugin(offered func(assessed) bool) []npu.Device {
	devices := make([]npu.Device, len(v.devices))
	for i, device := range v.devices {
		if devices[i] = device.Device; !offered(device) {
			devices[i].Problem = "not offered"
		} else if device.held && device.VFIO && !device.verdict.Fault && v.awaitsBinding(device.Device) {
			// After a reboot the kubelet would fail its pod for good, where a refused start is tried again.
			devices[i].Problem = ""
		}
	}
	return devices
}
