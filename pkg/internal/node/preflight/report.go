package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/dra"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Report is the result of a survey. Its JSON form is the output of -o json.
type Report struct {
	// Servable says that there are no Blockers.
	Servable bool     `json:"servable"`
	Blockers []string `json:"blockers"`
	Warnings []string `json:"warnings"`

	// Workload is container or vm-passthrough, by the driver that has the devices.
	Workload      string `json:"workload"`
	DriverVersion string `json:"driverVersion,omitempty"`
	DriverRoot    string `json:"driverRoot,omitempty"`
	Runtime       string `json:"runtime,omitempty"`

	Devices   []Device  `json:"devices"`
	Groups    []Group   `json:"groups"`
	Libraries []Library `json:"libraries"`
	Changes   []string  `json:"changes"`
	Facts     []Fact    `json:"facts"`
	Exercise  *Trial    `json:"exercise,omitempty"`
}

// Device is an NPU as it was found, and as it would be published.
type Device struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Node    string `json:"node,omitempty"`
	Memory  int64  `json:"memory"`
	// Group is absent if rbln-smi did not give it.
	Group   *int     `json:"group,omitempty"`
	Problem string   `json:"problem,omitempty"`
	Holders []string `json:"holders,omitempty"`
	// Resource is its name in a pod's limits, and Attributes are those of its ResourceSlice entry, as text.
	Resource   string            `json:"resource"`
	Attributes map[string]string `json:"attributes"`
}

// Group is an RSD group other than the default one.
type Group struct {
	ID      int      `json:"id"`
	Members []string `json:"members"`
	Holders []string `json:"holders,omitempty"`
}

// Library is a file of the driver that containers would get.
type Library struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
}

// Report judges the survey.
func (s *NodeInfo) Report() Report {
	r := Report{
		Workload:      "container",
		DriverVersion: s.snapshot.DriverVersion,
		DriverRoot:    s.snapshot.Driver.Root,
		Runtime:       s.runtime.Runtime,
		Blockers:      s.blockers(),
		Warnings:      s.warnings(),
		Devices:       []Device{},
		Groups:        s.groups(),
		Libraries:     []Library{},
		Changes:       s.changes(),
		Facts:         s.facts(),
		Exercise:      s.trial,
	}
	r.Servable = len(r.Blockers) == 0
	if s.snapshot.Passthrough {
		r.Workload = "vm-passthrough"
	}
	for _, device := range s.snapshot.Devices {
		r.Devices = append(r.Devices, s.describe(device))
	}
	for _, mount := range s.mounts {
		r.Libraries = append(r.Libraries, Library(mount))
	}
	return r
}

func (s *NodeInfo) describe(device npu.Device) Device {
	d := Device{
		Name: device.Address.Name(), Address: string(device.Address), Node: device.Node.Path, Memory: device.Memory,
		Problem: device.Problem, Holders: s.holders.of[device.Address],
		Resource: deviceplugin.ResourceOf(device, true), Attributes: map[string]string{},
	}
	fromSMI, listed := s.grouped.Device(device.Address)
	if listed && fromSMI.Group != smi.Unknown {
		d.Group = &fromSMI.Group
	}
	for name, value := range dra.Attributes(device) {
		switch {
		case value.IntValue != nil:
			d.Attributes[string(name)] = fmt.Sprint(*value.IntValue)
		case value.BoolValue != nil:
			d.Attributes[string(name)] = fmt.Sprint(*value.BoolValue)
		case value.StringValue != nil:
			d.Attributes[string(name)] = *value.StringValue
		}
	}
	return d
}

func (s *NodeInfo) groups() []Group {
	groups, members := []Group{}, s.grouped.Groups()
	for _, id := range slices.Sorted(maps.Keys(members)) {
		var all []string
		for _, address := range members[id] {
			all = append(all, s.holders.of[address]...)
		}
		slices.Sort(all)
		groups = append(groups, Group{ID: id, Members: members[id].Names(), Holders: slices.Compact(all)})
	}
	return groups
}

func (s *NodeInfo) blockers() []string {
	blockers, devices := []string{}, s.snapshot.Devices
	if len(devices) == 0 && s.snapshot.Incomplete {
		return append(blockers, "no NPU answers: reads of sysfs hang")
	} else if len(devices) == 0 {
		return append(blockers, "no NPU is on the PCI bus (vendor "+npu.VendorID+")")
	}
	if s.snapshot.DriverError != nil {
		blockers = append(blockers, s.snapshot.DriverError.Error())
	}
	if !slices.ContainsFunc(devices, func(d npu.Device) bool { return d.Problem == "" }) {
		first := devices[0]
		blockers = append(blockers, fmt.Sprintf("no device can be used; %s: %s", first.Address.Name(), first.Problem))
	}
	if s.smiError != nil && slices.ContainsFunc(devices, npu.Device.NeedsGroup) {
		blockers = append(blockers, "no RSD group can be made: "+s.smiError.Error())
	}
	if s.filesError != nil {
		blockers = append(blockers, s.filesError.Error())
	}
	return blockers
}

func (s *NodeInfo) warnings() []string {
	warnings := []string{}
	add := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if os.Geteuid() != 0 {
		add("only root can run rbln-smi as the agent does, and see every process: run this again as root")
	}
	if s.snapshot.Incomplete {
		add("some reads of sysfs hang, so the list of devices may be incomplete")
	}
	for _, f := range s.sysfs.Functions {
		address := npu.Address(path.Base(f.Path))
		_, listed := s.snapshot.Device(address)
		if f.Hung && !listed {
			add("%s would not be offered: it does not answer; see the kernel log", address.Name())
		}
	}
	if s.snapshot.Driver.Orphaned {
		add("the driver's pod is down, so no free device would be offered until it is back")
	}
	for _, device := range s.snapshot.Devices {
		_, listed := s.grouped.Device(device.Address)
		if device.Problem != "" {
			add("%s would not be offered: %s", device.Address.Name(), device.Problem)
		} else if !listed && len(s.grouped.Devices) > 0 && device.NeedsGroup() {
			add("rbln-smi does not list %s, so it cannot be put in a group", device.Address.Name())
		}
	}
	for _, err := range s.holders.unknown {
		add("the holders may be incomplete: %v", err)
	}
	for _, problem := range s.fileProblems {
		add("containers would lack a driver file: %s", problem)
	}
	if s.runtimeError != nil {
		add("DRA needs CDI, which could not be confirmed; the device plugin does not: %v", s.runtimeError)
	}
	return warnings
}

// changes lists what the agent would do to the node with the chart's defaults.
func (s *NodeInfo) changes() []string {
	c, changes := s.config, []string{}
	add := func(format string, args ...any) { changes = append(changes, fmt.Sprintf(format, args...)) }
	for _, dir := range []string{c.StateDir, c.RunDir, c.CDIDir, c.ValidationsDir} {
		if !c.Root.Exists(dir) {
			add("create %s", dir)
		}
	}
	add("register with the kubelet, as the DRA driver %s or as a device plugin", c.DriverName)
	add("write the ready files in %s, and under DRA a CDI spec for each claim in %s", c.ValidationsDir, c.CDIDir)
	if s.runtime.File != "" {
		add("under DRA, switch CDI on in %s, keep a backup, and restart %s", s.runtime.File, cmp.Or(s.runtime.Service, "containerd"))
	}
	if s.snapshot.Passthrough {
		return append(changes, "keep the devices bound to vfio-pci if the node's workload is vm-passthrough")
	}
	if s.snapshot.DriverError != nil {
		add("with driver.enabled, start a driver pod, which loads the kernel module")
	}
	if spec := path.Join(c.CDIDir, cdi.VendorSpec); c.Root.Exists(spec) {
		add("mount the driver's files into new containers without the hooks of %s", spec)
	}
	add("make an RSD group for each container, under %s, and destroy it afterwards", rsd.VendorLock)
	for _, group := range s.groups() {
		if len(group.Holders) > 0 {
			add("leave RSD group %d alone while it is used by %s", group.ID, strings.Join(group.Holders, ", "))
		} else {
			add("reuse or destroy RSD group %d when a pod is given one of its devices: no user of it was seen",
				group.ID)
		}
	}
	return changes
}
