package smi

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

type report struct {
	Version  string    `json:"KMD_version"`
	Devices  []device  `json:"devices"`
	Contexts []process `json:"contexts"`
}

type device struct {
	NPU      json.RawMessage `json:"npu"`
	Name     string          `json:"name"`
	SID      string          `json:"sid"`
	UUID     string          `json:"uuid"`
	Device   string          `json:"device"`
	Status   string          `json:"status"`
	Firmware string          `json:"fw_ver"`
	Group    json.RawMessage `json:"group_id,omitempty"`
	PCI      struct {
		Dev   json.RawMessage `json:"dev"`
		BusID string          `json:"bus_id"`
		NUMA  json.RawMessage `json:"numa_node"`
		Speed json.RawMessage `json:"link_speed"`
		Width json.RawMessage `json:"link_width"`
	} `json:"pci"`
	Temperature string `json:"temperature"`
	Power       string `json:"card_power"`
	PState      string `json:"pstate"`
	Memory      struct {
		Used  string          `json:"used"`
		Total json.RawMessage `json:"total"`
	} `json:"memory"`
	Util      string `json:"util"`
	BoardInfo string `json:"board_info"`
	Location  int    `json:"location"`
}

type process struct {
	ID       string          `json:"ctx_id"`
	NPU      json.RawMessage `json:"npu"`
	Process  string          `json:"process"`
	PID      string          `json:"pid"`
	Priority string          `json:"priority"`
	PTID     string          `json:"ptid"`
	Memory   string          `json:"memalloc"`
	Status   string          `json:"status"`
	Util     string          `json:"util_info"`
}

const processMemory = 2 << 30

func statusWord(status kernel.Status) string {
	switch status {
	case kernel.Ready:
		return "normal"
	case kernel.Fault, kernel.Finish:
		return "fault"
	}
	return "in_reset"
}

func listed(s *kernel.State) []*kernel.Device {
	devices := s.Bound()
	if s.Spec.SMI.Unordered {
		slices.Reverse(devices)
	}
	return devices
}

func npuIndex(s *kernel.State, d *kernel.Device, groups bool) int {
	return s.Index(d, s.Spec.SMI.GlobalIndex && !groups)
}

func inventory(s *kernel.State, groups bool) ([]byte, error) {
	either := func(text, number string) json.RawMessage {
		if s.Spec.SMI.Scalars == kernel.ScalarsNumbers {
			return json.RawMessage(number)
		}
		return json.RawMessage(strconv.Quote(text))
	}
	integer := func(n int64) json.RawMessage { return either(strconv.FormatInt(n, 10), strconv.FormatInt(n, 10)) }

	r := report{Version: s.Spec.DriverVersion, Devices: []device{}, Contexts: []process{}}
	for _, d := range listed(s) {
		out := device{
			NPU: json.RawMessage(strconv.Itoa(npuIndex(s, d, groups))), Name: d.Product, SID: d.Serial, UUID: d.UUID,
			Device: d.Name(), Status: statusWord(d.Status), Firmware: s.Spec.Text(d.Address, "fw_ver", s.Spec.DriverVersion),
			PState: "P14", BoardInfo: "0005000c", Location: d.Location,
		}
		if s.Spec.SMI.Scalars == kernel.ScalarsStrings {
			out.NPU = json.RawMessage(strconv.Quote(string(out.NPU)))
		}
		if groups {
			out.Group = integer(int64(d.Group))
		}
		id, err := strconv.ParseUint(d.DeviceID, 16, 16)
		if err != nil {
			return nil, fmt.Errorf("device ID of %s: %w", d.Address, err)
		}
		out.PCI.Dev = either("0x"+d.DeviceID, strconv.FormatUint(id, 10))
		out.PCI.BusID, out.PCI.NUMA = d.Address, integer(int64(d.NUMA))
		if d.NUMA < 0 {
			out.PCI.NUMA = either("N/A", "null")
		}
		out.PCI.Speed, out.PCI.Width = either("32.0GT/s", "32.0"), integer(16)
		sensors := d.Sensors()
		out.Temperature, out.Power = fmt.Sprintf("%.0fC", sensors.Celsius), fmt.Sprintf("%.0fuW", sensors.Watts*1e6)
		out.Util, out.Memory.Used, out.Memory.Total = fmt.Sprintf("%.1f", sensors.Utilization), strconv.FormatInt(sensors.MemoryUsed, 10), integer(d.Memory)
		if sensors.Failed {
			out.Temperature, out.Power, out.Util, out.Memory.Used, out.Memory.Total = "N/A", "N/A", "N/A", "N/A", either("N/A", "null")
		}
		if strings.HasPrefix(d.Product, "RBLN-CR") {
			out.PState, out.BoardInfo = "P10", "00000009"
		}
		for i, pid := range d.PIDs {
			out.PState = "P2"
			p := process{ID: strconv.Itoa(10001 + i), NPU: out.NPU, Process: "python3", PID: strconv.Itoa(pid),
				Priority: "normal", PTID: "0", Memory: "2.0GiB", Status: "idle", Util: out.Util}
			if s.Spec.DriverVersion >= "3.5" {
				p.Memory = strconv.FormatInt(processMemory, 10)
			}
			r.Contexts = append(r.Contexts, p)
		}
		r.Devices = append(r.Devices, out)
	}
	data, err := json.Marshal(r)
	return append(data, '\n'), err
}

func table(s *kernel.State, groups bool) []byte {
	out := fmt.Appendf(nil, "Device Information KMD ver: %s\n", s.Spec.DriverVersion)
	row := func(group, npu, name, device, address, status string) {
		if groups {
			out = fmt.Appendf(out, "| %-5s ", group)
		}
		out = fmt.Appendf(out, "| %-3s | %-9s | %-7s | %-12s | %-8s |\n", npu, name, device, address, status)
	}
	row("Group", "NPU", "Name", "Device", "PCI BUS ID", "Status")
	for _, d := range listed(s) {
		row(strconv.Itoa(d.Group), strconv.Itoa(npuIndex(s, d, groups)), d.Product, d.Name(), d.Address, statusWord(d.Status))
	}
	return out
}

func uuidList(s *kernel.State) (out []byte) {
	for _, d := range listed(s) {
		out = fmt.Appendf(out, "NPU %d: %s (UUID: %s)\n", npuIndex(s, d, false), d.Product, d.UUID)
	}
	return out
}

func distances(s *kernel.State) (out []byte) {
	devices := s.Bound()
	for _, a := range devices {
		out = fmt.Appendf(out, "%-7s", a.Name())
		for _, b := range devices {
			distance := 12
			switch {
			case a == b:
				distance = 0
			case a.Serial == b.Serial:
				distance = 4
			case a.NUMA == b.NUMA:
				distance = 8
			}
			out = fmt.Appendf(out, " %2d", distance)
		}
		out = append(out, '\n')
	}
	return out
}
