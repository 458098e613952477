// Package preflight looks at a node as the agent would, with no cluster and without changing it, and
// says what the agent would publish and change there. Only [Survey.Exercise] touches the hardware.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"rbln-npu-operator/pkg/internal/node/containerruntime"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// Config has the agent's settings that matter to a look at the node. The directories are host paths.
type Config struct {
	Root                                     host.Root
	DriverName                               string
	StateDir, RunDir, CDIDir, ValidationsDir string
	PodResourcesDir, RuntimeSocket           string
}

// Survey is all that was read from a node.
type Survey struct {
	config   Config
	snapshot inventory.Snapshot
	sysfs    sysfs
	commands []command

	// plain and grouped are what rbln-smi says without -g and with it.
	plain, grouped smi.Report
	dialect        smi.Dialect
	smiVersion     string
	smiError       error

	holders holders

	mounts       []libs.Mount
	fileProblems []string
	filesError   error

	runtime      containerruntime.Outlook
	runtimeError error

	trial *Trial
}

// Take reads the node. What is missing or broken there is a finding; an error means that there is no node to read.
func Take(ctx context.Context, config Config) (*Survey, error) {
	s, tape := &Survey{config: config}, &recorder{root: config.Root}
	client := smi.Client{Runner: tape}
	inv := inventory.New(config.Root, client, func() {})
	if err := inv.Scan(ctx); err != nil {
		return nil, err
	}
	s.snapshot = inv.Snapshot()
	s.sysfs = readSysfs(config.Root)
	if s.boundToVFIO() {
		inv.SetPassthrough(true)
		if err := inv.Scan(ctx); err != nil {
			return nil, err
		}
		s.snapshot = inv.Snapshot()
	} else if s.snapshot.DriverError == nil {
		if s.snapshot.DriverVersion != "" || slices.ContainsFunc(s.snapshot.Devices, npu.Device.IsUp) {
			s.askSMI(ctx, client)
		}
		finder := libs.NewFinder(string(config.Root))
		s.mounts, s.filesError = finder.Find(s.snapshot.Driver.Root)
		s.fileProblems = finder.Problems()
	}
	s.commands = tape.commands
	s.holders = s.findHolders(ctx, s.grouped)
	s.runtime, s.runtimeError = containerruntime.Runtime{Root: config.Root, CDIDir: config.CDIDir, Socket: config.RuntimeSocket}.Preview(ctx)
	return s, context.Cause(ctx)
}

func (s *Survey) askSMI(ctx context.Context, client smi.Client) {
	var plainErr, groupsErr, dialectErr error
	s.plain, plainErr = client.Inventory(ctx)
	s.grouped, groupsErr = client.Groups(ctx)
	s.dialect, dialectErr = client.Dialect(ctx)
	s.smiVersion, _ = client.Version(ctx) // the agent does not need it
	if groupsErr == nil && !slices.ContainsFunc(s.grouped.Devices, func(d smi.Device) bool { return d.Group != smi.Unknown }) {
		groupsErr = errors.New("rbln-smi -g -j gives no device a group_id")
	}
	for _, err := range []error{dialectErr, groupsErr, plainErr} {
		if err != nil {
			s.smiError = err // the earliest, which may be why the others were not tried
		}
	}
}

// boundToVFIO reports whether the node is set up for virtual machines.
func (s *Survey) boundToVFIO() bool {
	return slices.ContainsFunc(s.sysfs.Functions, func(f directory) bool { return f.Links["driver"] == vfio.Driver }) &&
		!slices.ContainsFunc(s.snapshot.Devices, npu.Device.IsUp)
}

// command is one run of rbln-smi.
type command struct {
	Args   string `json:"args"`
	Stdout string `json:"stdout"`
	// Stderr is that of a run that succeeded. Error has a failed one's.
	Stderr string `json:"stderr,omitempty"`
	Error  string `json:"error,omitempty"`
	err    error
}

// recorder runs each command once and keeps its output. After one that hangs it runs no more, since
// each would leave another process stuck in the driver.
type recorder struct {
	root     host.Root
	mu       sync.Mutex
	commands []command
}

func (r *recorder) Run(ctx context.Context, args ...string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := command{Args: strings.Join(args, " ")}
	if i := slices.IndexFunc(r.commands, func(old command) bool { return old.Args == c.Args }); i >= 0 {
		return []byte(r.commands[i].Stdout), r.commands[i].err
	}
	if slices.ContainsFunc(r.commands, func(old command) bool { return errors.Is(old.err, smi.ErrTimeout) }) {
		return nil, fmt.Errorf("rbln-smi %s was not tried, because an earlier call hung", c.Args)
	}
	runner := host.SMI{Root: r.root, Warned: func(stderr string) { c.Stderr = stderr }}
	output, err := runner.Run(ctx, args...)
	if c.Stdout, c.err = string(output), err; err != nil {
		c.Error = err.Error()
	}
	r.commands = append(r.commands, c)
	return output, err
}
