package kernel

import (
	"fmt"
	"strconv"
	"strings"
)

// firstVFNumber keeps the device numbers of virtual functions apart from those that come with names.
const firstVFNumber = 2048

// devicesOf returns a chip and its virtual functions, which repeat its serial and UUID.
func devicesOf(c Chip) []*Device {
	devices := []*Device{{Chip: c}}
	for i := range c.VFs {
		vf := c
		vf.Address = strings.TrimSuffix(c.Address, "0") + strconv.Itoa(i+1)
		vf.DeviceID, vf.Memory = c.DeviceID[:3]+"1", c.Memory/int64(c.VFs)
		vf.VFs, vf.SharesGroupWith = 0, ""
		devices = append(devices, &Device{Chip: vf, Parent: c.Address})
	}
	return devices
}

// vfIndex counts a chip's virtual functions from 0.
func (d *Device) vfIndex() int { return int(d.Address[len(d.Address)-1] - '1') }

// nameVF names a virtual function after its parent.
func (s *State) nameVF(d *Device) {
	parent, _ := s.Find(d.Parent) // it is made with its parent
	d.N, d.VFName = firstVFNumber+s.IOMMUGroup(d), fmt.Sprintf("%s-%d", parent.Name(), d.vfIndex())
}

func (s *State) sriovFiles(t tree, d *Device, pciDir string) {
	if d.VFs > 0 {
		t.file(pciDir+"/sriov_numvfs", strconv.Itoa(d.VFs))
		t.file(pciDir+"/sriov_totalvfs", "4")
	}
	if parent, err := s.Find(d.Parent); err == nil && !parent.Removed {
		t.link(pciDir+"/physfn", parent.dir())
		t.link(parent.dir()+"/virtfn"+strconv.Itoa(d.vfIndex()), pciDir)
	}
}
