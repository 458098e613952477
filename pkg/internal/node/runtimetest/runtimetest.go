// Package runtimetest plays the container runtime on a simulated host, for tests that have no lab.
// A container is a bundle and an entry in /proc below the host's root, and runs nothing.
package runtimetest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/npu"
)

// NewSpec returns the configuration of a pod's container that has these device nodes.
func NewSpec(podUID, name string, nodes ...npu.DeviceNode) *oci.Spec {
	spec := &oci.Spec{
		Annotations: map[string]string{"io.kubernetes.pod.uid": podUID, "io.kubernetes.container.name": name},
		Process:     &oci.Process{},
		Linux:       &oci.Linux{Resources: &oci.LinuxResources{Devices: []oci.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}}},
	}
	for _, node := range nodes {
		major, minor := int64(node.Major), int64(node.Minor)
		spec.Linux.Devices = append(spec.Linux.Devices, oci.LinuxDevice{Path: node.Path, Type: "c", Major: major, Minor: minor})
		rule := oci.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rw"}
		spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices, rule)
	}
	return spec
}

// Container has one process, called trainer.
type Container struct {
	// Root is the host's root.
	Root string
	PID  int
	Spec *oci.Spec
}

// ID is the runtime's ID for the container.
func (c Container) ID() string { return fmt.Sprintf("%064x", c.PID) }

// ProcessDir is the directory of its process in /proc.
func (c Container) ProcessDir() string { return filepath.Join(c.Root, "proc", strconv.Itoa(c.PID)) }

func (c Container) stateDir() string {
	return filepath.Join(c.Root, "run/containers/storage/overlay-containers", c.ID())
}

// Start creates the container and then runs its createRuntime hooks, as a runtime does. If one refuses, nothing is left.
func (c Container) Start() error {
	if err := c.Create(); err != nil {
		return err
	}
	if c.Spec.Hooks == nil {
		return nil
	}
	if err := c.run(c.Spec.Hooks.CreateRuntime); err != nil {
		return errors.Join(err, c.Stop())
	}
	return nil
}

// Create is Start without the hooks, for a container that was running before.
func (c Container) Create() error {
	config, err := json.Marshal(c.Spec)
	if err != nil {
		return err
	}
	bundle := filepath.Join(c.stateDir(), "userdata")
	return errors.Join(
		os.MkdirAll(bundle, 0o755),
		os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o644),
		os.MkdirAll(c.ProcessDir(), 0o755),
		os.WriteFile(filepath.Join(c.ProcessDir(), "comm"), []byte("trainer\n"), 0o644),
		os.WriteFile(filepath.Join(c.ProcessDir(), "cgroup"), []byte("0::/kubepods.slice/crio-"+c.ID()+".scope\n"), 0o644),
	)
}

// Stop ends the process, runs the poststop hooks and removes the bundle.
func (c Container) Stop() error {
	err := os.RemoveAll(c.ProcessDir())
	if c.Spec.Hooks != nil {
		err = errors.Join(err, c.run(c.Spec.Hooks.Poststop))
	}
	return errors.Join(err, os.RemoveAll(c.stateDir()))
}

// run has the hook's code run in this process, since the program itself would look at this machine's sysfs.
func (c Container) run(hooks []oci.Hook) error {
	state, err := json.Marshal(oci.State{ID: c.ID(), Pid: c.PID, Bundle: filepath.Join(c.stateDir(), "userdata")})
	if err != nil {
		return err
	}
	for _, command := range hooks {
		if _, err := os.Stat(command.Path); err != nil {
			return fmt.Errorf("run the hook: %w", err)
		}
		if err := (hook.Hook{Root: c.Root}).Run(command.Args, bytes.NewReader(state)); err != nil {
			return err
		}
	}
	return nil
}
