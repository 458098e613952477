package inventory

import (
	"slices"
	"strconv"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

// MemoryUsed reads from sysfs how many bytes of each device's memory are in use. It leaves out a device whose
// driver does not say, or does not answer in time. Scans and prepares never wait for this call.
func (inv *Inventory) MemoryUsed(addresses npu.Set) map[npu.Address]int64 {
	last := inv.last.Load()
	var dirs []string
	owners := map[string]npu.Address{}
	for _, address := range addresses {
		e, described := last.entries[address]
		if described && !slices.Contains(last.hung, e.path) {
			dirs = append(dirs, e.dir)
			owners[e.dir] = address
		}
	}
	texts := host.ReadAll(&inv.memoryHangs, dirs, func(dir string) string { return attribute(dir, "dram_used") })
	used := map[npu.Address]int64{}
	for dir, text := range texts {
		bytes, err := strconv.ParseInt(text, 10, 64)
		if err == nil {
			used[owners[dir]] = bytes
		}
	}
	return used
}
