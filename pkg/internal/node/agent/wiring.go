package agent

import (
	"context"
	"path/filepath"

	"go.opentelemetry.io/otel/trace"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/dra"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inject"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/node/rds"
	"rbln-npu-operator/pkg/internal/node/smi"

	"rbln-npu-operator/pkg/internal/node/takeover"
)

// openPreparer makes the inventory, and the preparer with its ledger. It touches no hardware.
func (a *agent) openPreparer(root host.Root, vendorSpecs *takeover.Specs) (err error) {
	rblnSMI := smi.Client{Runner: &host.SMI{Root: root}}
	a.inventory = inventory.New(root, rblnSMI, func() { a.syncDue.Send(); a.repairDue.Send() })
	metadata := cdi.Metadata{
		Dir: filepath.Join(a.RunDir, "metadata"), Driver: a.DriverName, Pool: a.NodeName, Attributes: dra.Attributes,
	}
	// An agent from before RDS was turned on does not know rds.namespaces yet, and so hands out no drive.
	drivesAreBound := func() bool { return a.RDS && a.module.HasRDS() }
	a.preparer, err = prepare.Open(prepare.Config{
		Config: inject.Config{
			Root: root, StateDir: a.StateDir, RunDir: a.RunDir, CDIDir: a.CDIDir, HookProgram: a.HookProgram,
			VendorLibraries: !a.ContainerToolkit, RefreshInterval: a.RefreshInterval,
			Metadata: metadata, AdoptedSpecs: vendorSpecs,
			Drives: &rds.Drives{Root: root, StateDir: a.StateDir, AreBound: drivesAreBound, Namespaces: a.RDSNamespaces},
		},
		SMI: rblnSMI, Inventory: a.inventory, Timeouts: a.Timeouts, Changed: a.syncDue.Send,
		OtherPods:  func() map[string]string { return a.takeover.VendorPods() },
		PodDevices: a.podDevices, Kill: root.Kill, Stopped: a.announceStop, Blocked: a.blockers.add,
	})
	return err
}

// newPlugins makes the two adapters for the kubelet, and the takeover that serves their adopted holders.
func (a *agent) newPlugins(tracer trace.Tracer, vendorSpecs *takeover.Specs) {
	a.takeover = takeover.New(takeover.Config{
		DriverName: a.DriverName, StateDir: a.StateDir, DevicePluginsDir: a.DevicePluginsDir,
		PodResourcesDir: a.PodResourcesDir, ValidationsDir: a.ValidationsDir, Timeouts: a.Timeouts,
		Module: a.module, Inventory: a.inventory, Preparer: a.preparer, Pods: a.pods, Specs: vendorSpecs,
		DRAContext:          func(ctx context.Context) context.Context { return withLogger(ctx, a.Loggers.DRA) },
		DevicePluginContext: func(ctx context.Context) context.Context { return withLogger(ctx, a.Loggers.DevicePlugin) },
		ServesDRA:           a.servesDRA.Load, StepAgain: a.takeoverDue.Send, Changed: func() { a.syncDue.Send(); a.repairDue.Send() },
	})
	a.devicePlugin = deviceplugin.New(deviceplugin.Config{
		SocketDir: a.DevicePluginsDir, Kubelet: kubelet.PodResources(a.PodResourcesDir), GenericName: a.GenericResourceName,
		Pods: a.pods, Preparer: a.preparer, Adopter: a.takeover, Tracer: tracer, RuntimeVersion: a.runtimeVersion,
		Changed: a.syncDue.Send, Started: a.collectDue.Send,
		Prepared: a.exporter.Prepares(v1alpha1.APIDevicePlugin),
	})
	a.dra = dra.New(dra.Config{
		DriverName: a.DriverName, NodeName: a.NodeName, BootID: a.bootID,
		RegistrarDir: a.RegistrarDir, PluginsDir: a.PluginsDir,
		Client: a.client, Admit: a.admitClaim, Pods: a.pods, Preparer: a.preparer, Adopter: a.takeover, Tracer: tracer,
		Changed:  a.syncDue.Send,
		Prepared: a.exporter.Prepares(v1alpha1.APIDRA), RequestRegroup: a.regroupDue.Send,
	})
	a.takeover.DRA, a.takeover.DevicePlugin = a.dra, a.devicePlugin
}
