//go:build kernel

package kerneltest_test

import (
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/npu"
)

func TestDiscovery(t *testing.T) {
	m := newMachine(t)
	snapshot := m.scan()
	if len(snapshot.Devices) != chipCount || snapshot.DriverVersion != "3.2.2" || snapshot.SMIError != nil {
		t.Errorf("the scan gives %+v", snapshot)
	}
	for _, device := range snapshot.Devices {
		if device.Problem != "" || device.Node.Path != "/dev/"+device.Name || device.Serial == "" || device.Root != "pci0000:00" {
			t.Errorf("the scan gives the device %+v", device)
		}
	}
	if bridges := m.device(behindSwitch).Bridges; len(bridges) != 3 {
		t.Errorf("the chip behind a switch has the bridges %v, want the root port and the switch's two ports", bridges)
	}
}

func TestFaults(t *testing.T) {
	m := newMachine(t)
	statusFile := "/sys/class/rebellions/" + m.device(firstChip).Name + "/status"
	const failsWithEAGAIN = "-11"
	for _, status := range []string{"1", "4", failsWithEAGAIN} {
		m.write(statusFile, status)
		if m.device(firstChip).Problem == "" || m.device(secondChip).Problem != "" {
			t.Errorf("with the status %s on one chip, the scan gives %+v", status, m.scan().Devices)
		}
		m.write(statusFile, "0")
		if problem := m.device(firstChip).Problem; problem != "" {
			t.Errorf("after the status %s, the chip keeps the problem %q", status, problem)
		}
	}
}

// The chip comes back under the same name and device number, so only the inode of its class directory shows the rebind.
func TestRebindBetweenTwoScans(t *testing.T) {
	m := newMachine(t)
	node, before := m.device(firstChip).Node, m.inventory.Snapshot().Bindings[firstChip]
	m.write("/sys/bus/pci/drivers/rebellions/unbind", string(firstChip))
	m.write("/sys/bus/pci/drivers/rebellions/bind", string(firstChip))
	now, err := m.inventory.Current(t.Context(), npu.Set{firstChip})
	m.check(err)
	if now.Bindings[firstChip] == before || m.device(firstChip).Node != node {
		t.Errorf("the binding was %+v with the node %+v, and is %+v with %+v", before, node, now.Bindings[firstChip], m.device(firstChip).Node)
	}
}

// The simulator's ReuseNumbers follows this.
func TestReloadKeepsTheDeviceNumbers(t *testing.T) {
	m := newMachine(t)
	node, before := m.device(firstChip).Node, m.inventory.Snapshot().Fingerprint()
	m.run("rmmod", host.Module)
	m.run("insmod", moduleFile)
	if now := m.device(firstChip).Node; now != node || m.inventory.Snapshot().Fingerprint() == before {
		t.Errorf("the node was %+v and is %+v, or the reload has gone unnoticed", node, now)
	}
}

func TestHotRemoval(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.write(pciFile(firstChip, "remove"), "1")
	if problem := m.device(firstChip).Problem; !strings.Contains(problem, "left the PCI bus") {
		t.Errorf("the removed chip has the problem %q", problem)
	}
	m.write("/sys/bus/pci/rescan", "1")
	if problem := m.device(firstChip).Problem; problem != "" {
		t.Errorf("the chip is back with the problem %q", problem)
	}
}
