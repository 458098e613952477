package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/rbln"
)

// stuckAfter is longer than any step of an upgrade that has a time limit by default.
const stuckAfter = time.Hour

// upgradeClocks are the annotations of which one holds the start of a node's upgrade state.
var upgradeClocks = []string{"-state-start-time", "-wait-for-pod-completion-start-time", "-reboot-requested-at", "-reboot-post-start-time", "-validation-start-time"}

// notReady goes by the reason of an RBLNNode's Ready condition.
var notReady = map[string]diagnosis{
	"Withdrawn":           {Warning, "node-withdrawn", "The node is withdrawn and offers no NPU", "Wait, or end the holders that the message names."},
	"ChangingAPI":         {Warning, "node-withdrawn", "The node offers no NPU until it has changed its API", "Wait for its NPU pods to end, or delete them."},
	"ChangingWorkload":    {Warning, "node-withdrawn", "The node offers no NPU until it has changed its workload", "Wait for its NPU pods or VMs to end, or stop them."},
	"Rebinding":           {Warning, "node-withdrawn", "The node's NPUs are being bound to another driver", "Wait, or end the process that the message names."},
	"NoIOMMU":             {Fault, "node-not-ready", "The node is for VMs and has no IOMMU", "Turn the IOMMU on in the firmware and on the kernel's command line, then reboot."},
	"NoVFIOModule":        {Fault, "node-not-ready", "The module vfio-pci cannot be loaded", "Install it for the node's kernel, and try 'modprobe vfio-pci' there."},
	"IOMMUGroupShared":    {Fault, "node-not-ready", "An NPU shares its IOMMU group with another device", "Turn ACS on in the firmware, or move the card to another slot."},
	"DriverChanging":      {Warning, "node-withdrawn", "The node's driver is being replaced", "Wait."},
	"NoAPI":               {Warning, "node-withdrawn", "The node is given no API, so it offers no NPU", "If that is not meant, change the label or value that the message names."},
	"TakingOver":          {Warning, "node-withdrawn", "The node offers no NPU until it knows the pods that the vendor's plugins started", "Wait, or end the holders that the message names."},
	"VendorPluginRunning": {Fault, "vendor", "A plugin of the vendor's runs on the node, so the agent offers no NPU", "Wait if a takeover has just begun. Otherwise take that plugin off the node."},
	"NoNPUs":              {Fault, "node-not-ready", "No NPU is on the PCI bus", "Run 'lspci -d 1eff:' on the node. If it has no NPU, remove its label " + config.PresentLabel + "."},
	"DriverMissing":       {Fault, "node-not-ready", "The kernel driver is not loaded", "Install it on the host, or set driver.enabled=true."},
	"DriverPodDown":       {Fault, "node-not-ready", "The driver pod is down", "See why: kubectl describe pods -A -l app.kubernetes.io/component=rbln-driver --field-selector spec.nodeName=NODE"},
	"LibrariesMissing":    {Fault, "node-not-ready", "The driver's libraries are missing", "Reinstall the driver's packages on the host, or delete the node's driver pod."},
	"NoHealthyNPU":        {Fault, "node-not-ready", "No NPU of the node works", "Read the node's dmesg, then reload the driver or reboot."},
	"BindingFailed":       {Fault, "node-not-ready", "Some NPUs are not bound to rebellions or, on a VM node, to vfio-pci", "Run 'lspci -k -d 1eff:' on the node, then bind them or reboot."},
	"SMIFailed":           {Fault, "node-not-ready", "rbln-smi fails", "Run it on the node, and check that its version is the loaded driver's."},
	"CDIUnavailable":      {Fault, "node-not-ready", "The container runtime does not honour CDI", "Turn CDI on as the message says, or label the node " + config.APILabel + "=device-plugin."},

	v1alpha1.ReasonStateDirUnwritable: {Fault, "node-not-ready", "The agent's state directory is read-only or full, so the node offers no free NPU",
		"Free some space on the file system of " + rbln.StateDir + ", or repair it and mount it writable. The node recovers by itself."},
	v1alpha1.ReasonVirtualFunctionMissing: {Fault, "node-not-ready", "A virtual function has a holder and is missing",
		"Make the chip's virtual functions again on the host, or stop the VM that holds it."},
}

func (e *checker) agentLog() string {
	return "read the agent's log: kubectl logs -n " + e.namespace + " POD, where 'kubectl get pods -o wide -n " + e.namespace + "' names the node's pod."
}

func (e *checker) checkNodes() {
	published := e.published()
	for _, node := range e.Nodes {
		e.checkUpgrade(node)
		if node.Doubt != "" {
			e.reportDoubt(node)
			continue
		}
		e.checkConditions(node)
		e.checkChips(node)
		e.checkOffer(node, published[node.Report.Name])
	}
	for _, node := range e.Unreported {
		if e.Knows(survey.Reports) && e.Policy != nil && node.Labels[config.PresentLabel] == "true" && config.InScope(&e.Policy.Spec, node) {
			e.add(diagnosis{Fault, "node-report", "The node has NPUs and no RBLNNode", "The controller makes it, so " + e.controllerLog()}, subject("node", node), "")
		}
	}
}

func (e *checker) reportDoubt(node survey.Node) {
	d, detail := diagnosis{Fault, "node-report", node.Doubt.Meaning(), "If this lasts, " + e.agentLog()}, ""
	switch {
	case node.Doubt == survey.NodeDown:
		d.fix = "Bring its kubelet back: kubectl describe node NODE"
	case node.Doubt == survey.AgentDown && node.Agent == nil:
		d.problem, d.fix = "The node has no agent pod", "Add the node's taints to podDefaults.tolerations, and see: kubectl describe daemonset -n "+e.namespace+" "+rbln.Agent
	case node.Doubt == survey.AgentDown:
		d.fix, detail = "See why: kubectl describe pod -n "+e.namespace+" POD", "pod "+node.Agent.Name
		for _, container := range node.Agent.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				detail += ", " + waiting.Reason
			}
		}
	}
	e.add(d, subject("node", node.Report), detail)
}

func (e *checker) checkConditions(node survey.Node) {
	name, status := subject("node", node.Report), &node.Report.Status
	if status.ObservedGeneration < node.Report.Generation {
		e.add(diagnosis{Warning, "node-report", "The agent has not acted on the controller's latest request", "If this lasts, " + e.agentLog()}, name, "")
	}
	if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady); ready.Status != metav1.ConditionTrue {
		d, known := notReady[ready.Reason]
		if !known {
			d = diagnosis{Fault, "node-not-ready", "The node does not offer its NPUs", "Follow the message, or " + e.agentLog()}
		}
		e.add(d, name, ready.Message)
	}
	switch degraded := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeDegraded); {
	case degraded == nil || degraded.Status != metav1.ConditionTrue || degraded.Reason == "NPUUnhealthy": // left to checkChips
	case degraded.Reason == "InvalidAnnotation":
		e.add(diagnosis{Warning, "node-degraded", "The out-of-service list has an entry without effect",
			"Correct the Node's annotation " + v1alpha1.OutOfServiceAnnotation + "."}, name, degraded.Message)
	default:
		e.add(diagnosis{Fault, "node-degraded", "The agent has a problem that it has not repaired", "Follow the message, or " + e.agentLog()}, name, degraded.Message)
	}
	if len(status.Blocks) == 0 && len(status.Devices) > 1 && status.Devices[0].Product == status.Devices[1].Product &&
		status.Devices[0].PartitionMode == status.Devices[1].PartitionMode {
		e.add(diagnosis{Warning, "version-skew", "The node reports no blocks, so its agent or the RBLNNode CRD is older than this plugin",
			"Upgrade the chart, with its CRDs."}, name, "")
	}
}

func (e *checker) checkChips(node survey.Node) {
	var faulty, withheld []string
	for _, device := range node.Report.Status.Devices {
		if node.Faulty(device) {
			faulty = append(faulty, device.Name+" ("+device.Reason+")")
		} else if device.Healthy && device.Reason != "" {
			withheld = append(withheld, device.Name+" ("+device.Reason+")")
		}
	}
	name, conditions := subject("node", node.Report), node.Report.Status.Conditions
	ready := meta.IsStatusConditionTrue(conditions, v1alpha1.NodeReady)
	// Where no chip works, as without a driver, the Ready condition has the cause.
	if len(faulty) > 0 && (ready || len(faulty) < len(node.Report.Status.Devices)) {
		e.add(diagnosis{Fault, "faulty-npu", "NPUs are faulty, and get no new pods",
			"A chip returns by itself once its fault ends. If it does not, read the node's dmesg, then reset or replace the card. " +
				"'kubectl rbln status NODE' shows who holds it."}, name, strings.Join(faulty, ", "))
	}
	if len(withheld) > 0 && ready {
		e.add(diagnosis{Warning, "withheld-npu", "Healthy NPUs are kept from new pods",
			"End what uses them, or take them off the Node's annotation " + v1alpha1.OutOfServiceAnnotation + "."}, name, strings.Join(withheld, ", "))
	}
}

// published returns, by node, the devices that its newest slices have and the agent has not tainted.
func (e *checker) published() map[string]sets.Set[string] {
	newest, devices := map[string]int64{}, map[string]sets.Set[string]{}
	for _, slice := range e.Slices {
		pool := slice.Spec.Pool
		newest[pool.Name], devices[pool.Name] = max(newest[pool.Name], pool.Generation), sets.New[string]()
	}
	for _, slice := range e.Slices {
		for _, device := range slice.Spec.Devices {
			tainted := slices.ContainsFunc(device.Taints, func(taint resourcev1.DeviceTaint) bool { return taint.Key == rbln.UnhealthyTaint })
			if pool := slice.Spec.Pool; pool.Generation == newest[pool.Name] && !tainted {
				devices[pool.Name].Insert(device.Name)
			}
		}
	}
	return devices
}

// checkOffer compares what the scheduler sees, in both APIs, with what the agent says that it offers.
func (e *checker) checkOffer(node survey.Node, published sets.Set[string]) {
	offered := map[v1alpha1.API]sets.Set[string]{v1alpha1.APIDRA: {}, v1alpha1.APIDevicePlugin: {}}
	for _, device := range node.Report.Status.Devices {
		// One that a claim holds under the vendor's name stays out of the slice.
		adopted := node.Report.Status.API == v1alpha1.APIDRA && !device.Free && !published.Has(device.Name)
		if names := offered[node.Report.Status.API]; names != nil && device.Healthy && device.Reason == "" && !adopted {
			names.Insert(device.Name)
		}
	}
	name := subject("node", node.Report)
	const fix = "Run this again in a minute. If it stays, look for another NPU plugin on the node, then delete the node's agent pod."
	// Without the policy, the driver's name is a guess.
	if want := offered[v1alpha1.APIDRA]; e.Knows(survey.Slices) && e.Policy != nil && !want.Equal(published) {
		e.add(diagnosis{Fault, "node-offer", "The node's ResourceSlice disagrees with its agent's report", fix}, name,
			fmt.Sprintf("the slice offers %d and the report %d; they differ in %s", len(published), len(want), strings.Join(sets.List(want.SymmetricDifference(published)), ", ")))
	}
	if node.Object == nil {
		return
	}
	var allocatable int64
	for resource, amount := range node.Object.Status.Allocatable {
		// On a container node, resources for virtual machines are another plugin's.
		if name := string(resource); rbln.IsContainerResource(name) || rbln.IsVMResource(name) && node.Report.Status.Workload == v1alpha1.WorkloadVMPassthrough {
			allocatable += amount.Value()
		}
	}
	if want := len(offered[v1alpha1.APIDevicePlugin]); allocatable != int64(want) {
		e.add(diagnosis{Fault, "node-offer", "The Node's allocatable NPUs disagree with its agent's report", fix}, name,
			fmt.Sprintf("the Node has %d, and the agent offers %d through the device plugin", allocatable, want))
	}
}

func (e *checker) checkUpgrade(node survey.Node) {
	if node.Object == nil {
		return
	}
	name, state, annotations := subject("node", node.Report), node.Object.Labels[config.UpgradeStateLabel], node.Object.Annotations
	message := cmp.Or(annotations[config.UpgradeMessageAnnotation], "no message")
	switch {
	case state == config.UpgradeFailed:
		e.add(diagnosis{Fault, "upgrade", "The driver upgrade has failed, and the node stays closed",
			"Remove the cause, or set a driver version that works. To let other nodes go on, label this one " + config.UpgradePrefix + ".skip=true."}, name, message)
	case config.Upgrading(node.Object):
		for _, clock := range upgradeClocks {
			since, err := strconv.ParseInt(annotations[config.UpgradePrefix+clock], 10, 64)
			if age := e.now.Sub(time.Unix(since, 0)); err == nil && age > stuckAfter {
				e.add(diagnosis{Warning, "upgrade", "The driver upgrade has not moved for over an hour",
					"End what it waits for, or set a timeout in driver.upgradePolicy."}, name, state+" for "+duration.HumanDuration(age)+": "+message)
				return
			}
		}
	}
}
