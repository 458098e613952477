package doctor

import (
	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// notReady maps the reason of an RBLNNode's Ready condition to its diagnosis.
var notReady = map[string]diagnosis{
	"Withdrawn": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node is withdrawn and offers no NPU",
		fix:      "Wait, or end the holders that the message names.",
	},
	"ChangingAPI": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node offers no NPU until it has changed its API",
		fix:      "Wait for its NPU pods to end, or delete them.",
	},
	"ChangingWorkload": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node offers no NPU until it has changed its workload",
		fix:      "Wait for its NPU pods or VMs to end, or stop them.",
	},
	"Rebinding": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node's NPUs are being bound to another driver",
		fix:      "Wait, or end the process that the message names.",
	},
	"NoIOMMU": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The node is for VMs and has no IOMMU",
		fix:      "Turn the IOMMU on in the firmware and on the kernel's command line, then reboot.",
	},
	"NoVFIOModule": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The module vfio-pci cannot be loaded",
		fix:      "Install it for the node's kernel, and try 'modprobe vfio-pci' there.",
	},
	"IOMMUGroupShared": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "An NPU shares its IOMMU group with another device",
		fix:      "Turn ACS on in the firmware, or move the card to another slot.",
	},
	"DriverChanging": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node's driver is being replaced",
		fix:      "Wait.",
	},
	"NoAPI": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node is given no API, so it offers no NPU",
		fix:      "If that is not meant, change the label or value that the message names.",
	},
	"TakingOver": {
		severity: Warning,
		check:    "node-withdrawn",
		problem:  "The node offers no NPU until it knows the pods that the vendor's plugins started",
		fix:      "Wait, or end the holders that the message names.",
	},
	"VendorPluginRunning": {
		severity: Fault,
		check:    "vendor",
		problem:  "A plugin of the vendor's runs on the node, so the agent offers no NPU",
		fix:      "Wait if a takeover has just begun. Otherwise take that plugin off the node.",
	},
	"NoNPUs": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "No NPU is on the PCI bus",
		fix:      "Run 'lspci -d 1eff:' on the node. If it has no NPU, remove its label " + config.PresentLabel + ".",
	},
	"DriverMissing": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The kernel driver is not loaded",
		fix:      "Install it on the host, or set driver.enabled=true.",
	},
	"DriverPodDown": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The driver pod is down",
		fix: "See why: kubectl describe pods -A -l app.kubernetes.io/component=rbln-driver --field-selector " +
			"spec.nodeName=NODE",
	},
	"LibrariesMissing": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The driver's libraries are missing",
		fix:      "Reinstall the driver's packages on the host, or delete the node's driver pod.",
	},
	"NoHealthyNPU": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "No NPU of the node works",
		fix:      "Read the node's dmesg, then reload the driver or reboot.",
	},
	"BindingFailed": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "Some NPUs are not bound to rebellions or, on a VM node, to vfio-pci",
		fix:      "Run 'lspci -k -d 1eff:' on the node, then bind them or reboot.",
	},
	"SMIFailed": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "rbln-smi fails",
		fix:      "Run it on the node, and check that its version is the loaded driver's.",
	},
	"CDIUnavailable": {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The container runtime does not honour CDI",
		fix:      "Turn CDI on as the message says, or label the node " + config.APILabel + "=device-plugin.",
	},

	v1alpha1.ReasonStateDirUnwritable: {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "The agent's state directory is read-only or full, so the node offers no free NPU",
		fix: "Free some space on the file system of " + rbln.StateDir + ", or repair it and mount it writable. " +
			"The node recovers by itself.",
	},
	v1alpha1.ReasonVirtualFunctionMissing: {
		severity: Fault,
		check:    "node-not-ready",
		problem:  "A virtual function has a holder and is missing",
		fix:      "Make the chip's virtual functions again on the host, or stop the VM that holds it.",
	},
}
