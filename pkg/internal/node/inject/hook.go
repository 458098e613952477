package inject

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// CheckHook returns nil if the host has the program that checks each container with a claim.
func (in *Injector) CheckHook() error {
	_, err := in.hook.Path()
	return err
}

// writeHookFile tells the hook what a claim's containers may start with, and returns the hook for its CDI spec.
// It runs before the spec is written, so that the hook never sees a spec that is newer than its file.
func (in *Injector) writeHookFile(record ledger.Record, snapshot inventory.Snapshot, groupNodes []npu.DeviceNode) (cdi.Hook, error) {
	program, err := in.hook.Path()
	if err != nil {
		return cdi.Hook{}, err
	}
	claim := hook.Claim{Name: record.Name, Staged: record.Staged}
	for _, allocated := range record.Devices {
		device, _ := snapshot.Device(allocated.Address)
		binding := snapshot.Bindings[allocated.Address]
		described := hook.Device{
			Address: allocated.Address, Node: device.Node, Admin: allocated.Admin, NeedsGroup: needsGroup(record, allocated, device),
			Entry: binding.Entry, EntryInode: binding.Inode,
		}
		if !binding.HasStatus {
			described.Problem = device.Problem
		}
		claim.Devices = append(claim.Devices, described)
	}
	for i, members := range record.Groups {
		if record.IsClosed(members) {
			continue
		}
		inode, err := in.Root.Inode(groupNodes[i].Path)
		if err != nil {
			return cdi.Hook{}, err
		}
		claim.Groups = append(claim.Groups, hook.Group{Members: members, Node: groupNodes[i], Inode: inode})
	}
	data, err := json.Marshal(claim)
	if err == nil {
		_, err = host.WriteFileIfChanged(hook.ClaimFile(in.RunDir, record.ID), data, 0o600)
	}
	if err != nil {
		return cdi.Hook{}, fmt.Errorf("describe the claim to the container hook: %w", err)
	}
	return cdi.Hook{Program: program, RunDir: in.RunDir, Staged: record.Staged}, nil
}

// needsGroup reports whether a container can use one of a claim's devices only through a group of ours.
func needsGroup(record ledger.Record, allocated ledger.AllocatedDevice, device npu.Device) bool {
	staysInDefaultGroup := allocated.VendorGroup == ledger.DefaultGroup && len(record.Groups) == 0
	return !allocated.Admin && !record.Passthrough && !staysInDefaultGroup && device.NeedsGroup()
}

// claimsWithHookFiles also deletes the files whose writing a crash cut short.
func claimsWithHookFiles(runDir string) (ids []string) {
	dir := hook.ClaimsDir(runDir)
	files, _ := os.ReadDir(dir) // A missing directory has no files.
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") {
			_ = os.Remove(filepath.Join(dir, file.Name())) // The file does no harm if it stays.
			continue
		}
		ids = append(ids, strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())))
	}
	return ids
}

// VerifiedBindings returns the bindings that a claim's devices had when an agent last verified the claim's groups.
func (in *Injector) VerifiedBindings(id string) map[npu.Address]inventory.Binding {
	claim, _ := hook.ReadClaim(in.RunDir, id) // Without the file, no container starts before a repair.
	bindings := map[npu.Address]inventory.Binding{}
	for _, device := range claim.Devices {
		if device.NeedsGroup {
			bindings[device.Address] = inventory.Binding{Entry: device.Entry, Inode: device.EntryInode}
		}
	}
	return bindings
}
