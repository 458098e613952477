// Package module owns the files through which the agent and the driver pod's init step agree on a change of the
// kernel module. They use files in the run directory because the init step has no access to the API server.
//
// The agent writes a permit once the controller has asked for it and the last holder has gone. The init step
// unloads the module only for the permitted driver, and holds a flock on the directory meanwhile. The agent needs
// the same lock to revoke the permit, so it cannot hand out devices during an unload. Neither side waits for the
// lock.
package module

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	loadedFile  = "loaded.json"
	permitFile  = "permit"
	waitingFile = "waiting"
	// reloadFile exists while the loaded driver is the wanted one, and must be unloaded all the same.
	reloadFile = "reload"
	// waitingMaxAge is how long the init step's reason for waiting is shown. A killed step cannot remove the file.
	waitingMaxAge = 30 * time.Second
)

// Driver identifies what a driver pod installs.
type Driver struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	// RDS says that the pod binds drives for Rebellions Direct Storage.
	RDS bool `json:"rds,omitempty"`
}

// Module is the node's kernel module.
type Module struct {
	Root host.Root
	// RunDir is the agent's run directory, which a reboot empties as it unloads the module.
	RunDir string
}

func (m Module) path(file string) string { return filepath.Join(m.RunDir, "driver", file) }

func (m Module) write(file string, data []byte) error {
	return host.WriteFile(m.path(file), data, 0o644)
}

func (m Module) read(file string) string {
	// A missing file means the same as an empty file.
	data, _ := os.ReadFile(m.path(file))
	return string(data)
}

// lastLoaded returns the driver whose init step finished last. If the module is loaded, it is that driver's.
func (m Module) lastLoaded() (driver Driver) {
	// A damaged file gives the zero Driver, which is never taken for the wanted driver.
	_ = json.Unmarshal([]byte(m.read(loadedFile)), &driver)
	return driver
}

// State says whose driver the node has.
func (m Module) State() v1alpha1.NodeDriver {
	state := v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere}
	lastLoaded, loaded := m.lastLoaded(), m.Root.Exists(host.ModuleDir)
	// A loaded module is the host's if the host has such a module and no driver pod appears to have loaded it.
	hostLoadedIt := func() bool {
		return loaded && lastLoaded.ID == "" && m.Root.HasHostModule(host.Module) && !m.Root.HasUnmarkedRoot()
	}
	switch {
	case m.Root.HasHostDriver() || hostLoadedIt():
		state.Source = v1alpha1.DriverFromHost
	case loaded:
		state.Source, state.ID, state.Version = v1alpha1.DriverFromContainer, lastLoaded.ID, lastLoaded.Version
		_, err := os.Stat(m.path(reloadFile))
		state.NeedsReload = err == nil
	}
	info, err := os.Stat(m.path(waitingFile))
	if err == nil && time.Since(info.ModTime()) < waitingMaxAge {
		state.Waiting = m.read(waitingFile)
	}
	return state
}

// HasRDS reports whether the node's driver pod binds drives for Rebellions Direct Storage.
func (m Module) HasRDS() bool { return m.lastLoaded().RDS }

// IsInherited reports whether the loaded module and a driver container's root come from someone else's pod.
func (m Module) IsInherited() bool {
	return m.lastLoaded().ID == "" && m.Root.Exists(host.ModuleDir) && m.Root.HasUnmarkedRoot()
}

// Forget forgets our last driver pod. Call it when the vendor's driver pod has run since. validationsDir is the
// path at which the host's directory of markers can be written.
func (m Module) Forget(validationsDir string) error {
	mountedMarker := filepath.Join(validationsDir, filepath.Base(rbln.DriverMountedMarker))
	return errors.Join(host.RemoveFile(m.path(loadedFile)), host.RemoveFile(m.path(reloadFile)), host.RemoveFile(mountedMarker))
}

// Permitted returns the ID of the driver for which the module may be unloaded, if there is one.
func (m Module) Permitted() string { return m.read(permitFile) }

// Permit lets the init step of that driver unload the module, and an empty ID revokes the permit. It fails while an
// unload is under way.
func (m Module) Permit(id string) error {
	if m.Permitted() == id {
		return nil
	}
	unlock, err := m.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if id == "" {
		return host.RemoveFile(m.path(permitFile))
	}
	return m.write(permitFile, []byte(id))
}

func (m Module) lock() (unlock func(), err error) {
	if err := os.MkdirAll(m.path(""), 0o755); err != nil {
		return nil, err
	}
	dir, err := os.Open(m.path(""))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		dir.Close()
		return nil, fmt.Errorf("the driver is being changed right now: %w", err)
	}
	return func() { dir.Close() }, nil
}
