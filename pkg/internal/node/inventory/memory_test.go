package inventory_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

func TestBadMemoryFileCostsOnlyItsReading(t *testing.T) {
	machine := sim.NewHost(t, sim.Cards("1220", 3))
	inv := open(t, machine)
	var addresses npu.Set
	for _, device := range inv.Snapshot().Devices {
		addresses = append(addresses, device.Address)
	}
	must(t, machine.SetReadings(string(addresses[2]), sim.Readings{MemoryUsed: 4096}))
	hanging := filepath.Join(machine.Root(), "sys/class/rebellions/rbln0/dram_used")
	must(t, os.Remove(hanging))
	must(t, unix.Mkfifo(hanging, 0o644))
	t.Cleanup(func() {
		// A writer that comes and goes releases the reader.
		writer, err := os.OpenFile(hanging, os.O_RDWR, 0)
		must(t, err)
		must(t, writer.Close())
	})
	must(t, os.WriteFile(filepath.Join(machine.Root(), "sys/class/rebellions/rbln1/dram_used"), []byte("N/A\n"), 0o644))

	diff := cmp.Diff(map[npu.Address]int64{addresses[2]: 4096}, inv.MemoryUsed(addresses))
	if diff != "" {
		t.Errorf("memory in use (-want +got):\n%s", diff)
	}
	snapshot, err := inv.Current(t.Context(), addresses)
	must(t, err)
	for _, device := range snapshot.Devices {
		if device.Problem != "" {
			t.Errorf("%s has the problem %q", device.Address, device.Problem)
		}
	}
}
