package custody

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
func (c *Custody) CheckHook() error {
	_, err := c.hook.Path()
	return err
}

// writeHookFile tells the hook what a claim's containers may start with, and returns the hook for its CDI spec.
// It runs before the spec is written, so that the hook never sees a spec that is newer than its file.
func (c *Custody) writeHookFile(record ledger.Record, snapshot inventory.Snapshot, groupNodes []npu.Node) (cdi.Hook, error) {
	program, err := c.hook.Path()
	if err != nil {
		return cdi.Hook{}, err
	}
	claim := hook.Claim{Name: record.Name, Staged: record.Staged}
	for _, grant := range record.Grants {
		device, _ := snapshot.Device(grant.Address)
		binding := snapshot.Bindings[grant.Address]
		described := hook.Device{
			Address: grant.Address, Node: device.Node, Admin: grant.Admin, NeedsGroup: needsGroup(record, grant, device),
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
		inode, err := c.Root.Inode(groupNodes[i].Path)
		if err != nil {
			return cdi.Hook{}, err
		}
		claim.Groups = append(claim.Groups, hook.Group{Members: members, Node: groupNodes[i], Inode: inode})
	}
	data, err := json.Marshal(claim)
	if err == nil {
		_, err = host.KeepFile(hook.ClaimFile(c.RunDir, record.ID), data, 0o600)
	}
	if err != nil {
		return cdi.Hook{}, fmt.Errorf("describe the claim to the container hook: %w", err)
	}
	return cdi.Hook{Program: program, RunDir: c.RunDir, Staged: record.Staged}, nil
}

// recallBindings notes the bindings with which the last agent verified a claim's groups. A chip that was bound
// anew while no agent ran is then known to have left its group, even if rbln-smi cannot be read.
func (c *Custody) recallBindings(id string) {
	claim, _ := hook.ReadClaim(c.RunDir, id) // without the file, no container starts before a repair
	for _, device := range claim.Devices {
		if device.NeedsGroup {
			c.groupedAs[device.Address] = inventory.Binding{Entry: device.Entry, Inode: device.EntryInode}
		}
	}
}

// needsGroup reports whether a container can use one of a claim's devices only through a group of ours.
func needsGroup(record ledger.Record, grant ledger.Grant, device npu.Device) bool {
	staysInDefaultGroup := grant.VendorGroup == ledger.DefaultGroup && len(record.Groups) == 0
	return !grant.Admin && !record.Passthrough && !staysInDefaultGroup && device.NeedsGroup()
}

func (c *Custody) removeHookFile(id string) error {
	if strings.ContainsRune(id, filepath.Separator) {
		return nil
	}
	return host.RemoveFile(hook.ClaimFile(c.RunDir, id))
}

// claimsWithHookFiles also deletes the files whose writing a crash cut short.
func claimsWithHookFiles(runDir string) (ids []string) {
	dir := hook.ClaimsDir(runDir)
	files, _ := os.ReadDir(dir) // no directory, no files
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") {
			_ = os.Remove(filepath.Join(dir, file.Name())) // harmless if it stays
			continue
		}
		ids = append(ids, strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())))
	}
	return ids
}
