package smi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

// Unknown stands for an index or group that rbln-smi did not give.
const Unknown = -1

// Report is what rbln-smi says about the node.
type Report struct {
	DriverVersion string
	Devices       []Device
	Contexts      []Context
}

// Device is one NPU in a [Report].
type Device struct {
	// Address is empty if rbln-smi gave none that can be read.
	Address npu.Address
	// Index may count within the device's group, and changes when other devices change group.
	Index int
	Group int

	Name, CardName, Serial, UUID, Status, Firmware, LinkSpeed, LinkWidth string
	Memory                                                               int64
}

// Context is a process at work on the device that has its Index.
type Context struct {
	Index        int
	PID, Process string
}

// String quotes the process's name, which a tenant chooses and other tenants read in their Events.
func (c Context) String() string {
	return fmt.Sprintf("process %.20s (%.40q)", prose.Printable(c.PID), c.Process)
}

// scalar is a JSON string, number or null: releases of rbln-smi differ in which they print.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	var text string
	if data[0] == '"' && !bytes.ContainsRune(data, '\\') && utf8.Valid(data) {
		// A plain string skips the JSON decoder, because each group change waits for hundreds of these values.
		text = string(data[1 : len(data)-1])
	} else if err := json.Unmarshal(data, &text); err != nil {
		var number json.Number
		if json.Unmarshal(data, &number) != nil {
			return fmt.Errorf("%.40s is not a string or a number", data)
		}
		text = number.String()
	}
	text = strings.TrimSpace(text)
	if !strings.EqualFold(text, "N/A") {
		*s = scalar(text)
	}
	return nil
}

func (s scalar) number() int64 {
	if n, err := strconv.ParseInt(string(s), 10, 64); err == nil && n >= 0 {
		return n
	}
	return Unknown
}

type wireDevice struct {
	NPU     scalar `json:"npu"`
	Name    scalar `json:"name"`
	SID     scalar `json:"sid"`
	UUID    scalar `json:"uuid"`
	Device  scalar `json:"device"`
	Status  scalar `json:"status"`
	FWVer   scalar `json:"fw_ver"`
	GroupID scalar `json:"group_id"`
	PCI     struct {
		BusID     scalar `json:"bus_id"`
		LinkSpeed scalar `json:"link_speed"`
		LinkWidth scalar `json:"link_width"`
	} `json:"pci"`
	Memory struct {
		Total scalar `json:"total"`
	} `json:"memory"`
}

func parseReport(output []byte) (Report, error) {
	var wire struct {
		KMDVersion scalar       `json:"KMD_version"`
		Devices    []wireDevice `json:"devices"`
		Contexts   []struct {
			NPU     scalar `json:"npu"`
			PID     scalar `json:"pid"`
			Process scalar `json:"process"`
		} `json:"contexts"`
	}
	if err := json.Unmarshal(output, &wire); err != nil {
		return Report{}, err
	}
	if wire.Devices == nil {
		return Report{}, errors.New("it has no list of devices")
	}
	report := Report{DriverVersion: string(wire.KMDVersion)}
	seen := map[npu.Address]bool{}
	for _, d := range wire.Devices {
		// A device without a readable address stays in the report, so that it hides neither the other devices nor
		// the fact that its group has another member.
		address, err := npu.ParseAddress(string(d.PCI.BusID))
		if err == nil {
			if seen[address] {
				return Report{}, fmt.Errorf("it lists %s twice", address)
			}
			seen[address] = true
		}
		report.Devices = append(report.Devices, Device{
			Address: address, Index: int(d.NPU.number()), Group: int(d.GroupID.number()),
			Name: string(d.Device), CardName: string(d.Name), Serial: string(d.SID), UUID: string(d.UUID),
			Status: string(d.Status), Firmware: string(d.FWVer),
			LinkSpeed: string(d.PCI.LinkSpeed), LinkWidth: string(d.PCI.LinkWidth),
			Memory: max(d.Memory.Total.number(), 0),
		})
	}
	if len(seen) == 0 && len(wire.Devices) > 0 {
		return Report{}, errors.New("no device in it has a PCI address")
	}
	for _, c := range wire.Contexts {
		report.Contexts = append(report.Contexts, Context{
			Index: int(c.NPU.number()), PID: string(c.PID), Process: string(c.Process),
		})
	}
	return report, nil
}

// Device finds a device by its address.
func (r Report) Device(address npu.Address) (Device, bool) {
	for _, device := range r.Devices {
		if device.Address == address {
			return device, true
		}
	}
	return Device{}, false
}

// Groups returns the members of each RSD group but the default one, by group ID.
func (r Report) Groups() map[int]npu.Set {
	groups := map[int]npu.Set{}
	for _, device := range r.Devices {
		if device.Group > 0 {
			groups[device.Group] = groups[device.Group].Union(npu.Set{device.Address})
		}
	}
	return groups
}
