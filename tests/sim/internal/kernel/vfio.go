package kernel

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	nativeDriver = "rebellions"
	vfioDriver   = "vfio-pci"
	vfioDir      = "sys/bus/pci/drivers/" + vfioDriver
	probeFile    = "sys/bus/pci/drivers_probe"
)

// controls are the files that take a PCI address, in the order in which a change of driver uses them.
var controls = []string{driverDir + "/unbind", vfioDir + "/unbind", driverDir + "/bind", vfioDir + "/bind", probeFile}

// DriverOf names the driver that has the device, if any.
func (d *Device) DriverOf() string {
	switch {
	case d.Bound:
		return nativeDriver
	case d.VFIO:
		return vfioDriver
	}
	return ""
}

// IOMMUGroup numbers the device's group. Each NPU has its own.
func (s *State) IOMMUGroup(d *Device) int { return 100 + slices.Index(s.Devices, d) }

func (s *State) vfioFiles(t tree) {
	t[probeFile] = entry{kind: kindFile}
	for dir, loaded := range map[string]bool{driverDir: s.Loaded, vfioDir: s.VFIOLoaded} {
		if loaded {
			t.dir(dir)
			t[dir+"/bind"], t[dir+"/unbind"] = entry{kind: kindFile}, entry{kind: kindFile}
		}
	}
	if s.VFIOLoaded {
		t.dir("sys/module/vfio_pci")
		t.node("dev/vfio/vfio", Number{otherMajor, 2}) // not Linux's own number, which would reach the real machine's
	}
}

func (s *State) iommuFiles(t tree, d *Device, pciDir string) {
	override := d.Override
	if override == "" {
		override = "(null)"
	}
	t.file(pciDir+"/driver_override", override)
	if s.Spec.NoIOMMU {
		return
	}
	group := s.IOMMUGroup(d)
	join := func(dir string) {
		groupDir := "sys/kernel/iommu_groups/" + strconv.Itoa(group)
		t.link(dir+"/iommu_group", groupDir)
		t.link(groupDir+"/devices/"+path.Base(dir), dir)
	}
	join(pciDir)
	for _, f := range s.Spec.Foreign {
		if f.Address == d.SharesGroupWith {
			join(f.dir())
		}
	}
	if d.VFIO {
		t.link(pciDir+"/driver", vfioDir)
		t.link(vfioDir+"/"+d.Address, pciDir)
		t.node("dev/vfio/"+strconv.Itoa(group), Number{otherMajor, uint32(1000 + group)})
	}
}

// LoadVFIO loads vfio-pci, which takes the free devices whose driver_override names it.
func (s *State) LoadVFIO() error {
	if s.Spec.NoVFIO {
		return errors.New("the vfio-pci module is not installed")
	}
	s.VFIOLoaded = true
	for _, d := range s.Devices {
		s.attach(d, vfioDriver)
	}
	return nil
}

// attach binds a free device if the driver matches it. vfio-pci has no device IDs of its own, so it needs the
// override or new_id.
func (s *State) attach(d *Device, driver string) {
	matches := s.Loaded && d.matchesNative()
	if driver == vfioDriver {
		wanted := d.Override == vfioDriver || d.Override == "" && s.VFIOHasIDs
		matches = s.VFIOLoaded && wanted && !s.Spec.NoIOMMU
	}
	switch {
	case d.Parent != "" && s.NoVFAutoprobe && d.Override == "":
		return // Linux checks this for a write to a driver's bind file too.
	case !matches || d.Removed || d.DriverOf() != "" || slices.Contains(s.Faults.RefuseBind, d.Address):
		return
	case slices.Contains(s.Faults.StallBind, d.Address):
		d.Stalled = driver
		return
	case driver == vfioDriver:
		d.VFIO = true
	case s.Bind(d) != nil:
		return
	}
	s.Rebinds = append(s.Rebinds, fmt.Sprintf("bind %s %s", driver, d.Address))
}

// ResumeBinds finishes the stalled binds that the faults no longer hold up.
func (s *State) ResumeBinds() error {
	for _, d := range s.Devices {
		if driver := d.Stalled; driver != "" {
			d.Stalled = ""
			s.attach(d, driver)
		}
	}
	return nil
}

func (d *Device) matchesNative() bool { return d.Override == "" || d.Override == nativeDriver }

func (s *State) control(file, address string) {
	d, err := s.Find(address)
	switch driver := path.Base(path.Dir(file)); {
	case err != nil:
	case file == probeFile && s.VFIOHasIDs:
		s.attach(d, vfioDriver)
		s.attach(d, nativeDriver)
	case file == probeFile:
		s.attach(d, nativeDriver)
		s.attach(d, vfioDriver)
	case path.Base(file) == "bind":
		s.attach(d, driver)
	case d.DriverOf() == driver:
		record := fmt.Sprintf("unbind %s %s", driver, d.Address)
		if len(d.PIDs)+len(d.GroupPIDs) > 0 {
			record += " in use"
		}
		s.Rebinds = append(s.Rebinds, record)
		s.Unbind(d)
	}
}

// ActOnWrites does what has been written to the binding files since the last call.
func (k Kernel) ActOnWrites() error {
	written := func(file string) bool {
		info, err := os.Stat(filepath.Join(k.Root, file))
		return err == nil && info.Size() > 0
	}
	if !slices.ContainsFunc(controls, written) {
		return nil
	}
	return k.Change(func(s *State) error {
		for _, file := range controls {
			text, _ := os.ReadFile(filepath.Join(k.Root, file)) // its driver may not be loaded
			if len(text) == 0 {
				continue
			}
			// Emptied before the effect shows, after which the writer may write again.
			if err := os.Truncate(filepath.Join(k.Root, file), 0); err != nil {
				return err
			}
			k.readOverrides(s)
			s.control(file, strings.TrimSpace(string(text)))
		}
		return nil
	})
}

// readOverrides notes what has been written to each driver_override. An empty file is being written just now.
func (k Kernel) readOverrides(s *State) {
	for _, d := range s.Devices {
		if text, _ := os.ReadFile(filepath.Join(k.Root, d.dir(), "driver_override")); len(text) > 0 {
			d.Override = strings.TrimSpace(strings.TrimPrefix(string(text), "(null)"))
		}
	}
}
