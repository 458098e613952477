package takeover

import (
	"maps"
	"path/filepath"
	"slices"

	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/npu"
)

// recoverAliases adds to the table the vendor's IDs that the kubelet has passed on to pods of ours. It reads
// them from the answers in the kubelet's checkpoint, so that losing the table's file lists no chip twice.
func (t *Takeover) recoverAliases(table deviceplugin.Aliases) deviceplugin.Aliases {
	checkpoint, _ := kubelet.ReadCheckpoint(t.DevicePluginsDir) // Without its checkpoint the kubelet has booked nothing.
	ours := slices.DeleteFunc(checkpoint.PodDeviceEntries, t.isVendorsAnswer)
	for _, a := range ours {
		for _, id := range a.IDs() {
			if _, known := table[id]; known || !npu.IsDriverName(id) {
				continue
			}
			if address, found := findChip(id, a, ours, table); found {
				table = withAlias(table, id, deviceplugin.Alias{Address: address, Resource: a.ResourceName})
			}
		}
	}
	return table
}

// findChip returns the chip behind a vendor's ID in one allocation. An answer does not say which of its chips
// goes with which ID. The chip must be in exactly the allocations that have the ID, and if several chips
// are, each of them gives every container the same devices.
func findChip(id string, in kubelet.Allocation, all []kubelet.Allocation, table deviceplugin.Aliases) (npu.Address, bool) {
	chips := chipsOf(in)
	candidates := slices.DeleteFunc(slices.Sorted(maps.Keys(chips)), func(address npu.Address) bool {
		hasAlias := table.ID(address) != address.Name()
		return hasAlias || slices.ContainsFunc(all, func(other kubelet.Allocation) bool {
			_, hasChip := chipsOf(other)[address]
			return slices.Contains(other.IDs(), address.Name()) || hasChip != slices.Contains(other.IDs(), id)
		})
	})
	if len(candidates) == 0 {
		return "", false
	}
	namesake := slices.IndexFunc(candidates, func(address npu.Address) bool { return chips[address] == id })
	return candidates[max(namesake, 0)], true
}

// chipsOf returns the chips that an answer of ours links to, each with the name of its node in the container.
func chipsOf(a kubelet.Allocation) map[npu.Address]string {
	chips := map[npu.Address]string{}
	for _, node := range a.DeviceNodes() {
		if address, err := npu.ParseName(filepath.Base(node.HostPath)); err == nil {
			chips[address] = filepath.Base(node.ContainerPath)
		}
	}
	return chips
}
