package sim_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"rbln-npu-operator/tests/sim"
)

// bindingHost acts on its binding files. The functions write to them for its first NPU.
func bindingHost(t *testing.T) (h *sim.Host, override func(driver string), write func(file, wantDriver string)) {
	h = sim.NewHost(t, sim.Cards("1220", 2))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- h.ServeBinding(ctx) }()
	t.Cleanup(func() { cancel(); check(t, <-served) })
	address := h.Spec().Chips[0].Address
	override = func(driver string) {
		check(t, os.WriteFile(filepath.Join(h.Root(), "sys/bus/pci/devices", address, "driver_override"), []byte(driver+"\n"), 0o644))
	}
	write = func(file, wantDriver string) {
		t.Helper()
		file = filepath.Join(h.Root(), "sys/bus/pci", file)
		check(t, os.WriteFile(file, []byte(address+"\n"), 0o644))
		eventually(t, "the write to be taken", func() bool { left, _ := os.ReadFile(file); return len(left) == 0 })
		equal(t, "the driver after "+file, h.DriverOf(address), wantDriver)
	}
	return h, override, write
}

func TestBindingFiles(t *testing.T) {
	h, override, write := bindingHost(t)
	address := h.Spec().Chips[0].Address
	device, node := "sys/bus/pci/devices/"+address, "dev/vfio/"+strconv.Itoa(h.IOMMUGroup(address))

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

func TestBindingFaults(t *testing.T) {
	h, override, write := bindingHost(t)
	address := h.Spec().Chips[0].Address
	check(t, h.LoadVFIO())
	override("vfio-pci")
	write("drivers/rebellions/unbind", "")

	check(t, h.SetFaults(sim.Faults{RefuseBind: []string{address}}))
	write("drivers/vfio-pci/bind", "")
	check(t, h.SetFaults(sim.Faults{StallBind: []string{address}}))
	check(t, h.SetFaults(sim.Faults{}))
	equal(t, "the driver after a refusal", h.DriverOf(address), "")

	check(t, h.SetFaults(sim.Faults{StallBind: []string{address}}))
	write("drivers_probe", "")
	check(t, h.SetFaults(sim.Faults{}))
	equal(t, "the driver after a stall", resolve(t, h, "sys/bus/pci/devices/"+address+"/driver"), "/sys/bus/pci/drivers/vfio-pci")
}

func TestBindingInUseAndReboot(t *testing.T) {
	h, override, write := bindingHost(t)
	address := h.Spec().Chips[0].Address
	equal(t, "modprobe", chrooted(t.Context(), h.Root(), "/usr/sbin/modprobe vfio-pci"), result{})
	check(t, h.StartProcess(address, 41))
	override("vfio-pci")
	write("drivers/rebellions/unbind", "")
	write("drivers_probe", "vfio-pci")

	exit, err := h.HoldGroup(address, 42)
	check(t, err)
	group := strconv.Itoa(h.IOMMUGroup(address))
	equal(t, "the holder's file", resolve(t, h, "proc/42/fd/"+group), "/dev/vfio/"+group)
	check(t, exit())
	equal(t, "the holder after its exit", exists(h, "proc/42"), false)
	write("drivers/vfio-pci/unbind", "")
	write("drivers_probe", "vfio-pci")
	exit, err = h.HoldGroup(address, 43)
	check(t, err)
	write("drivers/vfio-pci/unbind", "")
	check(t, exit())
	write("drivers_probe", "vfio-pci")
	equal(t, "the record", strings.ReplaceAll(strings.Join(h.Rebinds(), ","), " "+address, ""),
		"unbind rebellions in use,bind vfio-pci,unbind vfio-pci,bind vfio-pci,unbind vfio-pci in use,bind vfio-pci")

	check(t, h.Reboot())
	equal(t, "the driver after a reboot", h.DriverOf(address), "rebellions")
	equal(t, "the override", read(t, h, "sys/bus/pci/devices/"+address+"/driver_override"), "(null)")
	equal(t, "vfio-pci's nodes", exists(h, "dev/vfio/vfio") || exists(h, "dev/vfio/"+group), false)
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
	equal(t, "rbln-smi's devices", slices.Sorted(strings.FieldsSeq(column(query(t, h, "-j").Devices, "device"))),
		[]string{`"rbln0"`, `"rbln0-0"`, `"rbln0-1"`, `"rbln0-2"`, `"rbln0-3"`, `"rbln1"`})
}
