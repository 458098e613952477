package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// On a node that the vendor's plugins have served, the agent says nothing to the kubelet and leaves
// the slice alone until they have gone and their holders are in the ledger.

// inheritedFile is as old as the last complete adoption.
const inheritedFile = "inherited"

var errInheriting = errors.New("looking for pods that the vendor's plugins have started")

// inheritance says why the node cannot be served yet, or nil.
func (a *agent) inheritance() error {
	if waiting := a.inheriting.Load(); waiting != nil {
		return *waiting
	}
	return nil
}

// suspectVendor goes by files alone, so that any other node starts without the API server.
func (a *agent) suspectVendor() {
	var last time.Time
	if info, err := os.Stat(filepath.Join(a.StateDir, inheritedFile)); err == nil {
		last = info.ModTime()
	}
	if unknown := a.devicePlugin.Resume(); unknown || a.vendorPlugin() != "" || a.dra.VendorServedSince(last) {
		a.inheriting.Store(&errInheriting)
	}
}

// vendorPlugin returns a socket that another plugin answers. It holds only until the agent serves its own.
func (a *agent) vendorPlugin() string {
	sockets, _ := filepath.Glob(filepath.Join(a.DevicePluginsDir, "rbln-device-plugin-*.sock")) // the pattern is valid
	sockets = append(sockets, a.dra.Socket())
	i := slices.IndexFunc(sockets, func(socket string) bool {
		conn, err := net.DialTimeout("unix", socket, time.Second)
		return err == nil && conn.Close() == nil
	})
	if i < 0 {
		return ""
	}
	return sockets[i]
}

// inherit runs in the audit loop, and reports whether the node is ours.
func (a *agent) inherit(ctx context.Context) bool {
	if a.inheritance() == nil {
		return true
	}
	defer a.offerDue.Send()
	if err := a.adopt(ctx); err != nil {
		a.inheriting.Store(&err)
		return false
	}
	klog.FromContext(ctx).Info("Took the node over from the vendor's plugins", "holders", len(a.custody.Records()))
	a.custody.Repair(ctx) // a container that restarts needs its CDI names at once
	a.inheriting.Store(nil)
	return true
}

func (a *agent) adopt(ctx context.Context) error {
	if socket := a.vendorPlugin(); socket != "" {
		return fmt.Errorf("the vendor's plugin still serves %s, and two would hand out the same NPUs: remove it from this node", socket)
	}
	// Under a loaded module holders may be running, and only rbln-smi shows their groups.
	if snapshot := a.inventory.Snapshot(); !snapshot.Passthrough && snapshot.DriverVersion != "" && snapshot.DriverError != nil {
		return snapshot.DriverError
	}
	limits, err := a.devicePlugin.Adopt(ctx)
	if err == nil && limits {
		err = a.recordAPI(v1alpha1.APIDevicePlugin)
	}
	if err == nil && a.dra.HasServed() {
		var claims bool
		if claims, err = a.dra.Adopt(ctx); err == nil && claims && !limits {
			err = a.recordAPI(v1alpha1.APIDRA)
		}
	}
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(a.StateDir, inheritedFile), []byte(a.bootID+"\n"), 0o644)
}
