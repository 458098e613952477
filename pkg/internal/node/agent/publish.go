package agent

import (
	"context"
	"errors"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/nodestate"
)

// publish hands the state's devices to both APIs, and returns how the API in use stands.
func (a *agent) publish(ctx context.Context, state *nodestate.State) nodestate.Publication {
	if state.Takeover.VendorPlugin != nil {
		// The kubelet and the ResourceSlice belong to the vendor's plugins.
		a.devicePlugin.Suspend()
		if a.stopDRA != nil {
			a.stopDRA()
		}
		return nodestate.Publication{}
	}

	var result nodestate.Publication
	a.dra.SetHealth(state.AllDevices())
	if state.API == v1alpha1.APIDRA {
		if devices, known := state.SliceDevices(); known {
			a.dra.Publish(devices, state.NodeUID)
		}
		result = a.draPublication(state)
	} else if state.WithdrawsSlice() {
		a.dra.Withdraw()
	}
	// Pods with claims cannot terminate without the plugin, so a node that has ever used it keeps
	// serving it, whatever the spec says and even with no API server.
	if state.API == v1alpha1.APIDRA || a.dra.HasServed() {
		a.startDRA(ctx)
	}

	if devices, publish := state.PluginDevices(); publish {
		a.devicePlugin.Publish(devices)
	}
	if state.API == v1alpha1.APIDevicePlugin {
		result = a.pluginPublication(state)
	}
	return result
}

// startDRA does nothing if the plugin is running.
func (a *agent) startDRA(ctx context.Context) {
	if !a.servesDRA.CompareAndSwap(false, true) {
		return
	}
	ctx, a.stopDRA = context.WithCancel(ctx)
	a.tasks.Go(func() error {
		defer a.servesDRA.Store(false)
		return a.dra.Run(withLogger(ctx, a.Loggers.DRA))
	})
}

func (a *agent) draPublication(state *nodestate.State) nodestate.Publication {
	result := nodestate.Publication{Error: a.dra.Ready(), Summary: a.dra.Summary(), PluginRemembered: a.devicePlugin.Forgotten()}
	if state.Workload.ForVMs {
		result.Summary = "For virtual machines, " + result.Summary
	}
	return result
}

func (a *agent) pluginPublication(state *nodestate.State) nodestate.Publication {
	result := nodestate.Publication{Error: a.devicePlugin.Ready(), Summary: "NPUs are offered through the device plugin"}
	if result.Error == nil && !state.ForeignUsersKnown {
		result.Error = errors.New("looking for other users of the NPUs")
	}
	if state.Workload.ForVMs {
		result.Summary = "NPUs are offered to virtual machines through the sandbox device plugin"
	}
	return result
}
