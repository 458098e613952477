package agent

import (
	"errors"
	"fmt"
	"path/filepath"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/nodestate"
)

// writeReadyFiles keeps the files that the vendor's components, and scripts written for them, wait for.
func (a *agent) writeReadyFiles(state *nodestate.State) error {
	passes := state.DriverWorks()
	driverReady := passes && !state.Workload.ForVMs
	settings := fmt.Sprintf("IS_HOST_DRIVER=%t\nRBLN_CTK_DAEMON_HOST_ROOT=/host\n"+
		"RBLN_CTK_DAEMON_DRIVER_ROOT=%s\nRBLN_CTK_DAEMON_CONTAINER_LIBRARY_PATH=/usr/local/lib/rbln\n",
		state.Snapshot.Driver.Root == "/", state.Snapshot.Driver.Root)
	return errors.Join(
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "driver-ready"), settings, driverReady),
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "toolkit-ready"), "", driverReady && state.RuntimeError == nil),
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "vfio-pci-ready"), "", passes && state.Workload.ForVMs),
	)
}

// removeReadyFiles is for an agent that stops, perhaps for good: nobody would keep the files true.
// They stay while the vendor's plugins are on the node, since those plugins may be waiting for them.
func (a *agent) removeReadyFiles() error {
	if a.takeover.Status().VendorPlugin != nil || a.takeover.HasVendorPod() {
		return nil
	}
	return errors.Join(
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "driver-ready"), "", false),
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "toolkit-ready"), "", false),
		host.WriteOrRemove(filepath.Join(a.ValidationsDir, "vfio-pci-ready"), "", false),
	)
}
