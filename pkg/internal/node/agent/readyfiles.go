package agent

import (
	"errors"
	"fmt"
	"path/filepath"

	"rbln-npu-operator/pkg/internal/node/host"
)

// writeReadyFiles keeps the files that the vendor's components, and scripts written for them, wait for.
func (a *agent) writeReadyFiles(v *State) error {
	passes := v.driverFailure() == nil
	driverReady := passes && !v.Workload.ForVMs
	settings := fmt.Sprintf("IS_HOST_DRIVER=%t\nRBLN_CTK_DAEMON_HOST_ROOT=/host\nRBLN_CTK_DAEMON_DRIVER_ROOT=%s\nRBLN_CTK_DAEMON_CONTAINER_LIBRARY_PATH=/usr/local/lib/rbln\n",
		v.Snapshot.Driver.Root == "/", v.Snapshot.Driver.Root)
	return errors.Join(
		keepFile(filepath.Join(a.ValidationsDir, "driver-ready"), settings, driverReady),
		keepFile(filepath.Join(a.ValidationsDir, "toolkit-ready"), "", driverReady && v.RuntimeError == nil),
		keepFile(filepath.Join(a.ValidationsDir, "vfio-pci-ready"), "", passes && v.Workload.ForVMs),
	)
}

// removeReadyFiles is for an agent that stops, perhaps for good: nobody would keep them true.
// Those that the vendor's plugins may be waiting for are not its to remove.
func (a *agent) removeReadyFiles() error {
	if a.takeover.Load().rival != nil || vendorPod(a.pods.List()) != nil {
		return nil
	}
	return errors.Join(
		keepFile(filepath.Join(a.ValidationsDir, "driver-ready"), "", false),
		keepFile(filepath.Join(a.ValidationsDir, "toolkit-ready"), "", false),
		keepFile(filepath.Join(a.ValidationsDir, "vfio-pci-ready"), "", false),
	)
}

// keepFile gives a file this content if it is wanted, and otherwise removes it.
func keepFile(path, content string, wanted bool) error {
	if !wanted {
		return host.RemoveFile(path)
	}
	_, err := host.WriteFileIfChanged(path, []byte(content), 0o644)
	return err
}
