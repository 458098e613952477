// Package inject tells the container runtime what a holder's containers get: device nodes, the driver's files and
// the start hook. A claim gets a CDI spec. A pod of the device plugin gets links, since the kubelet replays fixed paths.
// All of it is derived from the holder's record, so it can be written again at any time.
package inject

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/node/rds"
	"rbln-npu-operator/pkg/internal/npu"
)

// Config is what an Injector needs of the node.
type Config struct {
	Root host.Root
	// StateDir survives a reboot. RunDir and CDIDir do not.
	StateDir, RunDir, CDIDir string
	// VendorLibraries takes the driver's files from the vendor's CDI spec, where there is one.
	VendorLibraries bool
	// RefreshInterval is how often the list of those files is brought up to date. Zero means never.
	RefreshInterval time.Duration
	// Metadata describes the claims of virtual machines to their pods.
	Metadata cdi.Metadata
	// HookProgram is the agent's own copy of rbln-hook.
	HookProgram  string
	AdoptedSpecs AdoptedSpecs
	// Drives is nil if no container is to get drives.
	Drives *rds.Drives
}

// AdoptedSpecs keeps the CDI names resolving that an earlier plugin gave the kubelet for the holders that we have adopted.
type AdoptedSpecs interface {
	// Write makes the holder's old names give what spec describes, and reports whether it had to change a file.
	Write(record ledger.Record, spec cdi.Claim) (changed bool, err error)
	// Remove deletes the spec with a claim's old names, if there is one.
	Remove(id string) error
	// RemoveUnused deletes the specs that adopted holders share, once no record needs them.
	RemoveUnused(listRecords func() []ledger.Record) error
}

// Injector is safe for concurrent use, as long as each holder is handled by one goroutine at a time.
type Injector struct {
	Config
	// Links are what the device plugin gives the kubelet in place of CDI IDs.
	Links     *Links
	specs     cdi.Specs
	hook      *hook.Installer
	libraries libraryList
}

// New returns an Injector that goes on from the files of the last agent.
func New(config Config) *Injector {
	return &Injector{
		Config: config, Links: newLinks(config.RunDir), specs: cdi.New(config.CDIDir),
		hook:      &hook.Installer{Source: config.HookProgram, Dirs: []string{config.StateDir, config.RunDir}},
		libraries: libraryList{finder: libs.NewFinder(string(config.Root))},
	}
}

// Holders returns the IDs of the holders that have any file here. Call it only while no Inject runs.
func (in *Injector) Holders() []string {
	return slices.Concat(in.specs.Claims(), claimsWithHookFiles(in.RunDir), in.Links.list())
}

// Inject writes what the runtime needs to give a holder's containers their devices, with their current major and minor numbers.
// groupNodes has a node for each of the record's groups.
func (in *Injector) Inject(record ledger.Record, snapshot inventory.Snapshot, groupNodes []npu.DeviceNode) (changed bool, err error) {
	if err := record.CheckWorkload(snapshot.Passthrough); err != nil {
		return false, err
	}
	if record.Passthrough {
		return in.injectVM(record, snapshot)
	}
	mounts, err := in.Libraries(snapshot)
	if err != nil {
		return false, err
	}
	if record.Kind == v1alpha1.HolderPod && record.Adopted() {
		return in.AdoptedSpecs.Write(record, cdi.Claim{Mounts: mounts})
	}
	if record.Kind == v1alpha1.HolderPod {
		held := record.ExclusiveDevices()
		devices := slices.DeleteFunc(slices.Clone(snapshot.Devices), func(d npu.Device) bool { return !held.Has(d.Address) })
		return in.Links.write(record.ID, devices, cmp.Or(groupNodes...), in.driveLinks(record), mounts)
	}
	spec := cdi.Claim{UID: record.ID, Reboots: record.Reboots, Mounts: mounts}
	spec.Drives, _ = in.DrivesOf(record) // The agent tells the pod why it has none.
	spec.Hook, err = in.writeHookFile(record, snapshot, groupNodes)
	if err != nil {
		return false, err
	}
	for _, allocated := range record.Devices {
		if device, startable := in.cdiDevice(record, allocated, snapshot, groupNodes); startable {
			spec.Devices = append(spec.Devices, device)
		}
	}
	if record.Adopted() {
		changed, err = in.AdoptedSpecs.Write(record, spec)
		if err != nil {
			return changed, err
		}
	}
	rewritten, err := in.specs.Write(spec)
	return changed || rewritten, err
}

// cdiDevice reports false for a device whose group is being replaced. Without its CDI name the runtime
// cannot create a container, and the kubelet keeps trying.
func (in *Injector) cdiDevice(
	record ledger.Record, allocated ledger.AllocatedDevice, snapshot inventory.Snapshot, groupNodes []npu.DeviceNode,
) (_ cdi.Device, startable bool) {
	found, _ := snapshot.Device(allocated.Address)
	device := cdi.Device{Address: allocated.Address, Admin: allocated.Admin, Node: found.Node, VendorName: allocated.VendorName}
	if !needsGroup(record, allocated, found) {
		if allocated.VendorGroup == ledger.DefaultGroup {
			// If the default group has no node, the container gets no group and finds no NPU.
			device.Group, _ = in.Root.DeviceNode(host.GroupNode)
		}
		return device, true
	}
	for i, group := range record.Groups {
		if group.Has(allocated.Address) && !record.IsClosed(group) {
			device.Group = groupNodes[i]
			return device, true
		}
	}
	return device, false
}

// Remove undoes Inject, so that no more containers start for the holder.
func (in *Injector) Remove(id string) error {
	if strings.ContainsRune(id, filepath.Separator) {
		return nil // No holder has such an ID, and it must not become part of a path.
	}
	return errors.Join(in.RemoveOwn(id), in.AdoptedSpecs.Remove(id), in.Links.remove(id), in.Metadata.Remove(id))
}

// RemoveOwn removes a recorded claim's spec and hook file, and leaves the spec with its old names.
func (in *Injector) RemoveOwn(id string) error {
	return errors.Join(in.specs.Remove(id), host.RemoveFile(hook.ClaimFile(in.RunDir, id)))
}
