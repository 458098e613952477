package sim_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rbln-npu-operator/tests/sim"
)

func TestBindingFiles(t *testing.T) {
	h := sim.NewHost(t, sim.Cards("1220", 2))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- h.ServeBinding(ctx) }()
	defer func() { cancel(); check(t, <-served) }()
	address := h.Spec().Chips[0].Address
	device, node := "sys/bus/pci/devices/"+address, "dev/vfio/"+strconv.Itoa(h.IOMMUGroup(address))
	override := func(driver string) {
		check(t, os.WriteFile(filepath.Join(h.Root(), device, "driver_override"), []byte(driver+"\n"), 0o644))
	}
	write := func(file, wantDriver string) {
		t.Helper()
		file = filepath.Join(h.Root(), "sys/bus/pci", file)
		check(t, os.WriteFile(file, []byte(address+"\n"), 0o644))
		eventually(t, "the write to be taken", func() bool { left, _ := os.ReadFile(file); return len(left) == 0 })
		equal(t, "the driver after "+file, h.DriverOf(address), wantDriver)
	}

	equal(t, "vfio-pci before modprobe", exists(h, "sys/bus/pci/drivers/vfio-pci"), false)
	check(t, h.LoadVFIO())
	write("drivers/rebellions/unbind", "")
	equal(t, "the NPU's node", exists(h, "dev/rbln0"), false)
	write("drivers/vfio-pci/bind", "") // it matches no device ID
	override("vfio-pci")
	write("drivers/rebellions/bind", "")
	write("drivers/vfio-pci/bind", "vfio-pci")
	equal(t, "the group's node", exists(h, node), true)
	check(t, h.UnloadModule())
	check(t, h.LoadModule())
	equal(t, "the driver after a reload", h.DriverOf(address), "vfio-pci")
	override("")
	write("drivers/vfio-pci/unbind", "")
	write("drivers_probe", "rebellions")
	equal(t, "the group's node", exists(h, node), false)
	equal(t, "the override", strings.TrimSpace(read(t, h, device+"/driver_override")), "(null)")
	equal(t, "the record", strings.ReplaceAll(strings.Join(h.Rebinds(), ","), " "+address, ""), "unbind rebellions,bind vfio-pci,unbind vfio-pci,bind rebellions")
}

func TestVirtualFunctions(t *testing.T) {
	spec := sim.Cards("2130", 2)
	spec.Chips[0].VFs = 4
	h := sim.NewHost(t, spec)
	var names []string
	for _, device := range h.Devices() {
		names = append(names, device.Name)
	}
	equal(t, "the names", strings.Join(names, " "), "rbln0 rbln0-0 rbln0-1 rbln0-2 rbln0-3 rbln1")
	parent := "sys/bus/pci/devices/" + spec.Chips[0].Address
	equal(t, "the ID of the last one", strings.TrimSpace(read(t, h, parent+"/virtfn3/device")), "0x2131")
	equal(t, "its parent's count", strings.TrimSpace(read(t, h, parent+"/virtfn3/physfn/sriov_numvfs")), "4")
	equal(t, "its node", exists(h, "dev/rbln0-3"), true)
}
