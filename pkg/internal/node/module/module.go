// Package module changes a node's kernel driver safely. The agent and the driver pod's init step,
// which has no access to the API server, meet in a few files of the run directory.
//
// The agent writes a permit once the controller has asked for it and the last holder has gone. The
// init step unloads only for the permitted driver, and holds a lock meanwhile, without which the
// agent cannot take the permit back and hand out devices again.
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
	// waitingLife is how long the init step's last word counts, since it cannot speak once it is killed.
	waitingLife = 30 * time.Second
)

// Driver identifies what a driver pod installs.
type Driver struct {
	ID      string `json:"id"`
	Version string `json:"version"`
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
	data, _ := os.ReadFile(m.path(file)) // each file's absence has the meaning of an empty one
	return string(data)
}

// last returns the driver whose init step finished last. If the module is loaded, it is that driver's.
func (m Module) last() (driver Driver) {
	_ = json.Unmarshal([]byte(m.read(loadedFile)), &driver) // an unknown driver is never taken for the wanted one
	return driver
}

// State says whose driver the node has.
func (m Module) State() v1alpha1.NodeDriver {
	state := v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere}
	switch last, loaded := m.last(), m.Root.Exists(host.ModuleDir); {
	case m.Root.HasHostDriver(), loaded && last.ID == "" && m.Root.HasHostModule(host.Module) && !m.Root.HasUnmarkedRoot():
		state.Source = v1alpha1.DriverFromHost
	case loaded:
		state.Source, state.ID, state.Version = v1alpha1.DriverFromContainer, last.ID, last.Version
	}
	if info, err := os.Stat(m.path(waitingFile)); err == nil && time.Since(info.ModTime()) < waitingLife {
		state.Waiting = m.read(waitingFile)
	}
	return state
}

// IsInherited reports whether the loaded module and a driver container's root come from someone else's pod.
func (m Module) IsInherited() bool {
	return m.last().ID == "" && m.Root.Exists(host.ModuleDir) && m.Root.HasUnmarkedRoot()
}

// Disown forgets the last driver pod of ours, for when the vendor's has come since.
// validationsDir is where the host's directory of markers can be written.
func (m Module) Disown(validationsDir string) error {
	return errors.Join(host.RemoveFile(m.path(loadedFile)), host.RemoveFile(filepath.Join(validationsDir, filepath.Base(rbln.DriverMountedMarker))))
}

// Permitted returns the ID of the driver for which the module may be unloaded, if there is one.
func (m Module) Permitted() string { return m.read(permitFile) }

// Permit lets the init step of that driver unload the module. An empty ID lets none.
// It fails while an unload is under way.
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
