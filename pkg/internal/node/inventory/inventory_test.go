package inventory_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, machine *sim.Host) *inventory.Inventory {
	t.Helper()
	root := host.Root(machine.Root())
	inv := inventory.New(root, smi.Client{Runner: &host.SMI{Root: root}}, func() {})
	must(t, inv.Scan(t.Context()))
	return inv
}

func TestEveryProduct(t *testing.T) {
	for id, want := range map[string][2]string{
		"1020": {"RBLN-CA02", "atom"}, "1120": {"RBLN-CA12", "atom"}, "1150": {"RBLN-CA15", "atom"},
		"1220": {"RBLN-CA22", "atom"}, "1250": {"RBLN-CA25", "atom"},
		"2030": {"RBLN-CR03", "rebel100"}, "2130": {"RBLN-CR13", "rebel100"},
		"7777": {sim.UnknownProduct, ""},
	} {
		spec := sim.Cards(id, 1)
		devices := open(t, sim.NewHost(t, spec)).Snapshot().Devices
		if len(devices) != len(spec.Chips) {
			t.Fatalf("%s: %d devices, want %d", id, len(devices), len(spec.Chips))
		}
		if got := [2]string{devices[0].Product(), devices[0].Family()}; got != want || devices[0].Problem != "" {
			t.Errorf("%s is %v with the problem %q, want %v", id, got, devices[0].Problem, want)
		}
	}
}

func TestEveryDriverGivesTheSameInventory(t *testing.T) {
	described := []string{"card_name", "unique_id", "serial_id", "fw_ver", "kernel_version", "dram_total"}
	for name, change := range map[string]func(*sim.Spec){
		"rebellions class": func(*sim.Spec) {},
		"accel class":      func(s *sim.Spec) { s.Layout = sim.LayoutAccel },
		"both classes":     func(s *sim.Spec) { s.Layout = sim.LayoutBoth },
		"bare accel":       func(s *sim.Spec) { s.Layout = sim.LayoutBareAccel },
		"no device link":   func(s *sim.Spec) { s.NoDeviceLink = true },
		"only pools":       func(s *sim.Spec) { s.NoDeviceLink, s.NoPCIAddr = true, true },
		"driver container": func(s *sim.Spec) { s.Driver, s.Distro, s.OmitAttributes = sim.DriverContainer, sim.RHEL, described },
		"strings from smi": func(s *sim.Spec) { s.OmitAttributes, s.SMI.Scalars = described, sim.ScalarsStrings },
		"numbers from smi": func(s *sim.Spec) { s.OmitAttributes, s.SMI.Scalars = described, sim.ScalarsNumbers },
		"everything by smi": func(s *sim.Spec) {
			s.NoDeviceLink, s.NoPCIAddr, s.SMI.Unordered = true, true, true
			s.OmitAttributes = append(slices.Clone(described), "pools", "status", "dev", "uevent")
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := sim.CA25x8()
			change(&spec)
			machine := sim.NewHost(t, spec)
			must(t, machine.Rename(spec.Chips[0].Address, 9))
			var want []npu.Device
			for i, bound := range machine.Devices() {
				chip := spec.Chips[i]
				device := npu.Device{
					Address: npu.Address(chip.Address), DeviceID: "0x1250", NUMA: chip.NUMA, Root: chip.Root, Position: i,
					Name: bound.Name, Node: npu.DeviceNode{Path: bound.Node, Major: bound.Number.Major, Minor: bound.Number.Minor},
					CardName: chip.Product, Serial: chip.Serial, UUID: chip.UUID, Memory: chip.Memory,
					Firmware: spec.DriverVersion, DriverVersion: spec.DriverVersion, LinkSpeed: "32.0GT/s", LinkWidth: "16",
				}
				device.Blocks = npu.Blocks{i / 2, i / 4, i / 8, i / 16, i / 32}
				for _, bridge := range chip.Bridges {
					device.Bridges = append(device.Bridges, npu.Address(bridge))
				}
				want = append(want, device)
			}
			if diff := cmp.Diff(want, open(t, machine).Snapshot().Devices); diff != "" {
				t.Errorf("devices (-want +got):\n%s", diff)
			}
		})
	}
}

// faults are named by the problem that they cause.
var faults = map[string]func(h *sim.Host, address string) error{
	"fault or a reset": func(h *sim.Host, address string) error { return h.SetStatus(address, sim.Fault) },
	"being reset":      func(h *sim.Host, address string) error { return h.SetStatus(address, sim.Busy) },
	"left the PCI bus": (*sim.Host).Remove,
	"not bound":        (*sim.Host).Unbind,
	"no such file":     (*sim.Host).RemoveNode,
	"is stale":         (*sim.Host).StaleNode,
	"cannot be read":   (*sim.Host).FailReads,
	"does not answer":  (*sim.Host).HangReads,
}

func TestCurrentAndThePollSeeAChange(t *testing.T) {
	spec := sim.CA22x8()
	address := spec.Chips[2].Address
	for problem, change := range faults {
		t.Run(problem, func(t *testing.T) {
			t.Parallel()
			machine := sim.NewHost(t, spec)
			asked, polled := open(t, machine), open(t, machine)
			must(t, change(machine, address))
			current, err := asked.Current(t.Context(), npu.Set{npu.Address(address)})
			must(t, err)
			for _, snapshot := range []inventory.Snapshot{current, pollUntilChanged(t, polled)} {
				if len(snapshot.Devices) != 8 {
					t.Fatalf("%d devices, want all 8", len(snapshot.Devices))
				}
				for i, device := range snapshot.Devices {
					if i == 2 && !strings.Contains(device.Problem, problem) || i != 2 && device.Problem != "" || device.UUID != spec.Chips[i].UUID {
						t.Errorf("device %d = %+v", i, device)
					}
				}
			}
		})
	}
}

// A rebinding can remove a class entry between its listing and its reading, while "pools" still names it.
func TestAnEntryThatGoesDuringTheScanIsNoHealthyDevice(t *testing.T) {
	spec := sim.CA22x8()
	address := npu.Address(spec.Chips[2].Address)
	machine := sim.NewHost(t, spec)
	dir, err := host.Root(machine.Root()).Path(host.RebellionsClass + "/" + machine.Devices()[2].Name)
	must(t, err)
	must(t, os.Rename(dir, dir+".away"))
	inv := open(t, machine)
	current, err := inv.Current(t.Context(), npu.Set{address})
	must(t, err)
	if device, _ := current.Device(address); device.Problem == "" {
		t.Fatalf("a device without its entry is healthy: %+v", device)
	}
	must(t, os.Rename(dir+".away", dir))
	if device, _ := pollUntilChanged(t, inv).Device(address); device.Problem != "" {
		t.Errorf("the entry is back, but %s", device.Problem)
	}
}

// pollUntilChanged gives up before the full scan of each minute, which would find anything.
func pollUntilChanged(t *testing.T, inv *inventory.Inventory) inventory.Snapshot {
	t.Helper()
	before := inv.Snapshot()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer cancel()
	polling.Go(func() { inv.Run(ctx, 10*time.Millisecond) })
	for cmp.Equal(before.Devices, inv.Snapshot().Devices) {
		if ctx.Err() != nil {
			t.Fatal("the poll has seen no change")
		}
		time.Sleep(10 * time.Millisecond)
	}
	return inv.Snapshot()
}

func TestWrongHostRootIsNotAnEmptyNode(t *testing.T) {
	err := inventory.New(host.Root(t.TempDir()), smi.Client{}, func() {}).Scan(context.Background())
	if err == nil || !strings.Contains(err.Error(), "HOST_ROOT") {
		t.Errorf("error = %v, want one that names the setting", err)
	}
}

func TestDriverContainerRootIsNotReadyWithoutItsMarker(t *testing.T) {
	spec := sim.CR13x4()
	spec.Driver = sim.DriverContainer
	machine := sim.NewHost(t, spec)
	must(t, os.Remove(machine.Root()+"/run/rbln/validations/.driver-ctr-ready"))
	if err := open(t, machine).Snapshot().DriverError; !errors.Is(err, host.ErrNoDriver) {
		t.Errorf("driver error = %v, want ErrNoDriver", err)
	}
}
