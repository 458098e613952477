package inventory

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// FuzzSysfs rewrites the attributes of one device. Whatever they say, it counts as usable only with a
// ready status and the node that the driver names.
func FuzzSysfs(f *testing.F) {
	machine := sim.NewHost(f, sim.Cards("1220", 2))
	root, device := host.Root(machine.Root()), machine.Devices()[0]
	class, bus := host.RebellionsClass+"/"+device.Name, host.PCIDevices+"/"+device.Address
	f.Add("0\n", device.Number.String()+"\n", "MAJOR=1\nDEVNAME="+device.Name+"\n", "16877879296\n", "32.0 GT/s PCIe\n")
	f.Add("4\n", device.Number.String(), "", "-1", "Unknown")
	f.Add("0", "1:3", "DEVNAME=../etc/passwd", "99999999999999999999", "NaN GT/s")
	f.Add("0", device.Number.String(), "DEVNAME=rbln1", "1", "1e300GT/s")
	f.Add("", "", "DEVNAME=", "\x00", "-8 GT/s")
	f.Fuzz(func(t *testing.T, status, number, uevent, figure, speed string) {
		for name, content := range map[string]string{
			class + "/status": status, class + "/dev": number, class + "/uevent": uevent, class + "/dram_total": figure,
			bus + "/numa_node": figure, bus + "/pools": uevent, bus + "/current_link_speed": speed,
		} {
			file, err := root.Path(name)
			if err == nil {
				err = os.WriteFile(file, []byte(content), 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		trimmed := func(text string) string { return strings.Trim(text[:min(len(text), 4096)], " \t\r\n\x00") }
		e, function := readClassEntry(root, class), readPCIFunction(root, device.Address)
		if address := npu.Address(device.Address); e.state.address != address || function.device.Address != address || !function.isNPU {
			t.Fatalf("the device has lost its identity: %+v, %+v", e, function)
		}
		if node := e.state.node; e.state.problem == "" {
			if trimmed(status) != "0" || node.Path == "" || trimmed(number) != "" && trimmed(number) != fmt.Sprintf("%d:%d", node.Major, node.Minor) {
				t.Fatalf("it counts as usable, with the node %+v", node)
			}
		}
		if !strings.HasPrefix(filepath.Clean(e.nodePath)+"/", "/dev/") || e.memory < 0 || function.device.NUMA < npu.NoNUMA {
			t.Fatalf("node %q, memory %d, NUMA node %d", e.nodePath, e.memory, function.device.NUMA)
		}
		// The API server refuses a whole slice for one attribute of more than 64 bytes.
		if got := function.device.LinkSpeed; len(got) > 64 || linkSpeed(got) != got || got != "" && (got[0] < '0' || got[0] > '9') {
			t.Fatalf("the link speed %q was read as %q", speed, got)
		}
	})
}
