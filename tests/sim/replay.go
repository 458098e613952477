package sim

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// FromCapture returns the machine that "rbln-node preflight --capture" recorded: its PCI tree, sysfs
// values and layout, and its dialect of rbln-smi. [Replay] also restores its state.
func FromCapture(data []byte) (Spec, error) {
	c, err := decodeCapture(data)
	if err != nil {
		return Spec{}, err
	}
	return c.spec()
}

// Replay is like [NewHost] for a capture, with the names, groups, processes and faults that it shows.
func Replay(t testing.TB, data []byte) *Host {
	t.Helper()
	c, err := decodeCapture(data)
	if err != nil {
		t.Fatal(err)
	}
	spec, err := c.spec()
	if err != nil {
		t.Fatal(err)
	}
	h := NewHost(t, spec)
	if err := h.kernel.Change(c.restore); err != nil {
		t.Fatalf("restore the captured state: %v", err)
	}
	return h
}

func (c *capture) spec() (Spec, error) {
	module := c.driverDir("/sys/module/rebellions")
	s := Spec{Unloaded: module.Path == "", SMI: c.dialect(), Recorded: map[string]kernel.Attributes{}}
	s.DriverVersion = cmp.Or(module.Files["version"], c.plain.Version.text, "unknown")
	switch {
	case c.DriverRoot == DriverRoot:
		s.Driver = DriverContainer
	case c.DriverRoot == "" && s.Unloaded:
		s.Driver = DriverNone
	case c.DriverRoot == "":
		return Spec{}, errors.New("the capture has a loaded module but no rbln-smi, which is not simulated")
	}
	if id, _, _ := strings.Cut(c.OS, " "); slices.Contains([]string{"rhel", "rhcos", "rocky", "almalinux", "centos"}, id) {
		s.Distro = RHEL
	}
	if err := c.checkSimulated(); err != nil {
		return Spec{}, fmt.Errorf("%w, which is not simulated", err)
	}
	c.layout(&s)
	for _, f := range c.Sysfs.Functions {
		address, entry := path.Base(f.Path), c.entry(f)
		told, recorded := c.plain.device(address), kernel.Attributes{}
		if told.Firmware.text != "" {
			recorded["fw_ver"] = told.Firmware.text
		}
		for _, name := range []string{"kernel_version", "fw_ver", "smc_ver", "card_name", "unique_id", "serial_id", "dram_total", "current_link_speed", "current_link_width"} {
			for _, dir := range []capturedDir{f, entry} {
				if text, has := dir.Files[name]; has {
					recorded[name] = text
				}
			}
		}
		s.Recorded[address] = recorded
		s.FiveStates = s.FiveStates || entry.Files["status"] == "3" && told.Status.text == "fault"
		if parent := f.Links["physfn"]; parent == "" {
			s.Chips = append(s.Chips, chipOf(f, entry, told))
		} else if slot, function, _ := strings.Cut(address, "."); slot+".0" != parent || function > "4" {
			return Spec{}, fmt.Errorf("the virtual function %s is not at function .1 to .4 of %s, which is not simulated", address, parent)
		}
	}
	return s, s.Validate()
}

// checkSimulated refuses the faults that a replay would turn into a working machine.
func (c *capture) checkSimulated() error {
	if len(c.plain.Devices) > 0 && len(c.grouped.Devices) == 0 {
		return errors.New("rbln-smi -j works and rbln-smi -g -j does not")
	}
	if help := c.help(); len(c.plain.Devices) > 0 && !strings.Contains(help, "pci address") && !strings.Contains(help, "attach npu ids") {
		return errors.New("rbln-smi group --help is of an unknown dialect")
	}
	hung := slices.ContainsFunc(c.Sysfs.Entries, func(e capturedDir) bool { return e.Hung })
	for _, f := range c.Sysfs.Functions {
		if f.Links["driver"] == "rebellions" && cmp.Or(f.Files["sriov_numvfs"], "0") == "0" && c.entry(f).Path == "" && !hung {
			return fmt.Errorf("%s is bound and has no entry in the driver's class", path.Base(f.Path))
		}
	}
	return nil
}

func (c *capture) help() string {
	return strings.Join(strings.Fields(strings.ToLower(c.command("group --help").Stdout)), " ")
}

func chipOf(f, entry capturedDir, told capturedDevice) Chip {
	hex := func(name string) string { return strings.TrimPrefix(strings.ToLower(f.Files[name]), "0x") }
	chip := Chip{
		Function: Function{Address: path.Base(f.Path), Vendor: hex("vendor"), DeviceID: hex("device"), Class: hex("class"), NUMA: -1},
		Product:  cmp.Or(told.Name.text, entry.Files["card_name"], products[hex("device")].name),
		Serial:   cmp.Or(told.SID.text, entry.Files["serial_id"]), UUID: cmp.Or(told.UUID.text, entry.Files["unique_id"]),
	}
	for element := range strings.SplitSeq(path.Dir(f.Target), "/") {
		if strings.HasPrefix(element, "pci") {
			chip.Root = cmp.Or(chip.Root, element)
		} else if chip.Root != "" {
			chip.Bridges = append(chip.Bridges, element)
		}
	}
	if numa, err := strconv.Atoi(f.Files["numa_node"]); err == nil {
		chip.NUMA = numa
	}
	// What is absent or no number counts as 0.
	chip.Memory, _ = strconv.ParseInt(cmp.Or(entry.Files["dram_total"], told.Memory.Total.text), 10, 64)
	chip.Location, _ = strconv.Atoi(told.Location.text)
	chip.VFs, _ = strconv.Atoi(f.Files["sriov_numvfs"])
	return chip
}

func (c *capture) layout(s *Spec) {
	var names []string
	var own, accel, bare bool
	for _, e := range c.Sysfs.Entries {
		own, accel, bare = own || !e.isAccel(), accel || e.isAccel() && e.describes(), bare || !e.describes()
		if e.describes() {
			names = append(names, e.Names...)
		}
	}
	switch {
	case accel && own:
		s.Layout = LayoutBoth
	case accel:
		s.Layout = LayoutAccel
	case bare:
		s.Layout = LayoutBareAccel
	}
	if names == nil {
		return
	}
	s.NoDeviceLink, s.NoPCIAddr = !slices.Contains(names, "device"), !slices.Contains(names, "pci_addr")
	if slices.ContainsFunc(c.Sysfs.Functions, func(f capturedDir) bool { return slices.Contains(f.Names, "pools") }) {
		names = append(names, "pools")
	}
	names = append(names, c.driverDir("/sys/class/rebellions/rsd").Names...)
	for _, name := range []string{"status", "kernel_version", "card_name", "unique_id", "serial_id", "fw_ver", "smc_ver", "dram_total", "dram_used", "dev", "uevent", "pools", "rsd_group"} {
		if !slices.Contains(names, name) {
			s.OmitAttributes = append(s.OmitAttributes, name)
		}
	}
}

func (c *capture) dialect() Dialect {
	d := Dialect{PCISelectors: strings.Contains(c.help(), "pci address"), StderrNoise: c.command("-j").Stderr != ""}
	last := -1
	for _, device := range c.plain.Devices {
		if device.NPU.quoted {
			d.Scalars = ScalarsStrings
		} else if !device.PCI.Width.quoted {
			d.Scalars = ScalarsNumbers
		}
		// This shows only on a machine that has groups.
		grouped := c.grouped.device(device.PCI.BusID.text)
		d.GlobalIndex = d.GlobalIndex || grouped.NPU.text != "" && grouped.NPU.text != device.NPU.text
		if n, numbered := numberOf(device.Device.text); numbered {
			d.Unordered, last = d.Unordered || n < last, n
		}
	}
	return d
}

func numberOf(name string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(name, "rbln"))
	return n, err == nil
}
