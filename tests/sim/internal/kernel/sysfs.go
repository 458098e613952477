package kernel

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	rblnClass  = "sys/class/rebellions"
	accelClass = "sys/class/accel"
	driverDir  = "sys/bus/pci/drivers/rebellions"
	moduleDir  = "sys/module/rebellions"
)

// groupFiles returns the part of allFiles that depends on groups.
func (s *State) groupFiles() tree {
	t := tree{}
	zero, ok := s.GroupNumber(0)
	if ok {
		t.node("dev/rsd0", zero)
	}
	for id, g := range s.Groups {
		if n, _ := s.GroupNumber(id); g.NodeDue == 0 {
			t.node("dev/rsd"+strconv.Itoa(id), n)
		}
	}
	if s.Loaded && !s.omits("rsd_group") {
		rows := []string{"GROUP,NPU ID,DEVICE"}
		for _, d := range s.Bound() {
			rows = append(rows, fmt.Sprintf("%d,%d,%s", d.Group, s.Index(d, false), d.Name()))
		}
		t.file(rblnClass+"/rsd/rsd_group", strings.Join(rows, "\n"))
	}
	return t
}

func (s *State) omits(attribute string) bool {
	return slices.Contains(s.Spec.OmitAttributes, attribute) || attribute == "pci_addr" && s.Spec.NoPCIAddr
}

// allFiles returns everything that the kernel shows in /sys and /dev.
func (s *State) allFiles() tree {
	t := s.groupFiles()
	for _, f := range s.Spec.Foreign {
		t.bridges(f)
		dir := t.function(f)
		if _, taken := t[accelClass+"/accel0"]; f.Class == "120000" && s.Spec.Layout != LayoutRebellions && !taken {
			t.bareAccel(dir, "/dev/accel/accel0", Number{otherMajor, 0})
		}
	}
	s.vfioFiles(t)
	users := 0
	for _, d := range s.Devices {
		t.bridges(d.Function)
		if d.Removed {
			continue
		}
		dir := t.function(d.Function)
		t.file(dir+"/current_link_speed", s.Spec.Text(d.Address, "current_link_speed", "32.0 GT/s PCIe"))
		t.file(dir+"/current_link_width", s.Spec.Text(d.Address, "current_link_width", "16"))
		s.linkFiles(t, d, dir)
		s.iommuFiles(t, d, dir)
		s.sriovFiles(t, d, dir)
		if d.Bound {
			s.boundFiles(t, d, dir)
		}
		users += len(d.PIDs)
	}
	if s.Loaded {
		for _, dir := range []string{moduleDir, driverDir, rblnClass, rblnClass + "/rsd"} {
			t.dir(dir)
		}
		t.file(moduleDir+"/version", s.Spec.DriverVersion)
		t.file(moduleDir+"/initstate", "live")
		t.file(moduleDir+"/refcnt", strconv.Itoa(users))
		t.file(rblnClass+"/smc0/uevent", "")
		t.file(rblnClass+"/rblnfs0/dev", Number{otherMajor, 1}.String())
		t.file(rblnClass+"/rblnfs0/uevent", uevent("/dev/rblnfs0", Number{otherMajor, 1}))
		t.node("dev/rblnfs0", Number{otherMajor, 1})
	}
	return t
}

func (t tree) bridges(f Function) {
	for i, address := range f.Bridges {
		t.function(Function{Address: address, Root: f.Root, Bridges: f.Bridges[:i],
			Vendor: "1000", DeviceID: "c030", Class: "060400", NUMA: f.NUMA})
	}
}

func (f Function) dir() string {
	return path.Join("sys/devices", f.Root, path.Join(f.Bridges...), f.Address)
}

func (t tree) function(f Function) (dir string) {
	dir = f.dir()
	t.dir(dir)
	t.file(dir+"/vendor", "0x"+f.Vendor)
	t.file(dir+"/device", "0x"+f.DeviceID)
	t.file(dir+"/class", "0x"+f.Class)
	// Linux gives every function these two. The real values are not published.
	t.file(dir+"/subsystem_vendor", "0x"+f.Vendor)
	t.file(dir+"/subsystem_device", "0x"+f.DeviceID)
	t.file(dir+"/numa_node", strconv.Itoa(f.NUMA))
	t.link("sys/bus/pci/devices/"+f.Address, dir)
	return dir
}

func uevent(node string, n Number) string {
	return fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=%s", n.Major, n.Minor, strings.TrimPrefix(node, "/dev/"))
}

// classEntry adds the entry of a class for the function in pciDir. As in Linux,
// one with no "device" link does not lie below the function either.
func (t tree) classEntry(class, name, pciDir string, linked bool) (dir string) {
	if !linked {
		t.dir(class + "/" + name)
		return class + "/" + name
	}
	dir = path.Join(pciDir, path.Base(class), name)
	t.dir(path.Dir(dir))
	t.dir(dir)
	t.link(class+"/"+name, dir)
	t[dir+"/device"] = entry{kind: kindLink, text: "../../../" + path.Base(pciDir)}
	return dir
}

func (t tree) bareAccel(pciDir, node string, n Number) {
	dir := t.classEntry(accelClass, path.Base(node), pciDir, true)
	t.file(dir+"/dev", n.String())
	t.file(dir+"/uevent", uevent(node, n))
	t.node(node[1:], n)
}

func (s *State) boundFiles(t tree, d *Device, pciDir string) {
	attribute := func(dir, name, text string) {
		switch {
		case s.omits(name):
		case d.Reads == ReadsFail:
			t[dir+"/"+name] = entry{kind: kindUnreadable}
		case d.Reads == ReadsHang:
			t[dir+"/"+name] = entry{kind: kindFIFO}
		default:
			t.file(dir+"/"+name, s.Spec.Text(d.Address, name, text))
		}
	}
	describe := func(class, node string, n Number) (dir string) {
		dir = t.classEntry(class, path.Base(node), pciDir, !s.Spec.NoDeviceLink)
		attribute(dir, "status", strconv.Itoa(s.StatusCode(d.Status)))
		attribute(dir, "kernel_version", s.Spec.DriverVersion)
		attribute(dir, "fw_ver", s.Spec.DriverVersion)
		attribute(dir, "smc_ver", "15.10.13.14")
		attribute(dir, "card_name", d.Product)
		attribute(dir, "unique_id", d.UUID)
		attribute(dir, "serial_id", d.Serial)
		attribute(dir, "dram_total", strconv.FormatInt(d.Memory, 10))
		attribute(dir, "dram_used", strconv.FormatInt(d.Sensors().MemoryUsed, 10))
		attribute(dir, "pci_addr", d.Address)
		attribute(dir, "dev", n.String())
		attribute(dir, "uevent", uevent(node, n))
		if d.Node == NodeStale {
			n.Major = staleMajor
		}
		if d.Node != NodeMissing {
			t.node(node[1:], n)
		}
		return dir
	}

	t.link(pciDir+"/driver", driverDir)
	t.link(driverDir+"/"+d.Address, pciDir)
	attribute(pciDir, "pools", "poolinfo - 0.1\n"+d.Name()+"               0    0 4096  0")
	if s.Spec.Layout != LayoutAccel {
		node, n := s.rblnNode(d)
		describe(rblnClass, node, n)
	}
	switch node, n := s.accelNode(d); s.Spec.Layout {
	case LayoutAccel, LayoutBoth:
		attribute(describe(accelClass, node, n), "name", d.Name())
	case LayoutBareAccel:
		t.bareAccel(pciDir, node, n)
	}
}
