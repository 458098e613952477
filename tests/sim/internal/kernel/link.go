package kernel

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
)

// configHeaderSize is how much of a function's configuration space anyone may read.
const configHeaderSize = 64

// Link is what the PCI core knows of a function, whichever driver has it.
type Link struct {
	// Down makes every read of its configuration space give all ones.
	Down        bool `json:",omitempty"`
	FatalErrors int  `json:",omitempty"`
}

func (s *State) linkFiles(t tree, d *Device, pciDir string) {
	if !s.omits("config") {
		t[pciDir+"/config"] = entry{kind: kindFile, text: string(d.configHeader())}
	}
	if !s.omits("aer_dev_fatal") {
		t.file(pciDir+"/aer_dev_fatal", fmt.Sprintf("Undefined 0\nDLP %d\nTOTAL_ERR_FATAL %[1]d", d.Link.FatalErrors))
	}
}

func (d *Device) configHeader() []byte {
	if d.Link.Down {
		return bytes.Repeat([]byte{0xff}, configHeaderSize)
	}
	number := func(hex string) uint32 {
		n, _ := strconv.ParseUint(hex, 16, 32) // Text that is no number reads as zero.
		return uint32(n)
	}
	ids := number(d.DeviceID)<<16 | number(d.Vendor)
	if d.Parent != "" {
		ids = 0xffffffff // SR-IOV has a sound virtual function answer so.
	}
	header := make([]byte, configHeaderSize)
	binary.LittleEndian.PutUint32(header, ids)
	binary.LittleEndian.PutUint32(header[8:], number(d.Class)<<8)
	return header
}
