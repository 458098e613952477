// Package preflight owns the report on a node that has no agent yet. It reads the node as the agent would, without
// a cluster, and says what the agent would publish and change there. Only [Survey.Exercise] changes anything.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"slices"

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

// NodeInfo is all that was read from a node.
type NodeInfo struct {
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

	runtime      containerruntime.Plan
	runtimeError error

	trial *Trial
}

// Inspect reads the node. What is missing or broken there is a finding; an error means that there is no node to read.
func Inspect(ctx context.Context, config Config) (*NodeInfo, error) {
	s, recording := &NodeInfo{config: config}, &recorder{root: config.Root}
	client := smi.Client{Runner: recording}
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
	s.commands = recording.commands
	s.holders = s.findHolders(ctx, s.grouped)
	runtime := containerruntime.Runtime{Root: config.Root, CDIDir: config.CDIDir, Socket: config.RuntimeSocket}
	s.runtime, s.runtimeError = runtime.Preview(ctx)
	return s, context.Cause(ctx)
}

func (s *NodeInfo) askSMI(ctx context.Context, client smi.Client) {
	var plainErr, groupsErr, dialectErr error
	s.plain, plainErr = client.Inventory(ctx)
	s.grouped, groupsErr = client.Groups(ctx)
	s.dialect, dialectErr = client.Dialect(ctx)
	// The agent does not need the version, so a failure to get it is not a finding.
	s.smiVersion, _ = client.Version(ctx)
	hasGroup := func(d smi.Device) bool { return d.Group != smi.Unknown }
	if groupsErr == nil && !slices.ContainsFunc(s.grouped.Devices, hasGroup) {
		groupsErr = errors.New("rbln-smi -g -j gives no device a group_id")
	}
	// The earliest error is kept, because it may be why the later commands were not tried.
	s.smiError = cmp.Or(plainErr, groupsErr, dialectErr)
}

// boundToVFIO reports whether the node is set up for virtual machines.
func (s *NodeInfo) boundToVFIO() bool {
	hasVFIO := func(f directory) bool { return f.Links["driver"] == vfio.Driver }
	return slices.ContainsFunc(s.sysfs.Functions, hasVFIO) && !slices.ContainsFunc(s.snapshot.Devices, npu.Device.IsUp)
}
