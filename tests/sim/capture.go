package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// capture is the file that "rbln-node preflight --capture" writes. It is decoded here apart from the
// product's types, so that a change of the format which would orphan stored captures fails a test.
type capture struct {
	Kind           string
	Version        int
	OS, DriverRoot string
	Sysfs          struct {
		Functions, Entries, Driver []capturedDir
		Nodes                      []struct{ Path, Number string }
	}
	Commands []capturedCommand

	// plain and grouped are the output of -j and of -g -j, where that is JSON.
	plain, grouped capturedOutput
}

type capturedDir struct {
	Path, Target         string
	Names                []string
	Files, Links, Errors map[string]string
	Hung                 bool
}

type capturedCommand struct{ Args, Stdout, Stderr, Error string }

type capturedOutput struct {
	Version  scalar `json:"KMD_version"`
	Devices  []capturedDevice
	Contexts []struct{ NPU, PID scalar }
}

type capturedDevice struct {
	NPU, Name, SID, UUID, Device, Status, Location scalar

	Firmware scalar `json:"fw_ver"`
	Group    scalar `json:"group_id"`
	PCI      struct {
		BusID scalar `json:"bus_id"`
		Width scalar `json:"link_width"`
	}
	Memory struct{ Used, Total scalar }
}

// scalar is a JSON string, number or null.
type scalar struct {
	text   string
	quoted bool
}

func (s *scalar) UnmarshalJSON(data []byte) error {
	if s.quoted = data[0] == '"'; s.quoted {
		return json.Unmarshal(data, &s.text)
	}
	s.text = strings.TrimPrefix(string(data), "null")
	return nil
}

func decodeCapture(data []byte) (*capture, error) {
	c := &capture{}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), c); err != nil {
		return nil, fmt.Errorf("decode the capture, which must be all that rbln-node preflight --capture wrote: %w", err)
	}
	if c.Kind != "rbln-node-capture" {
		return nil, fmt.Errorf("the file's kind is %q: it must come from rbln-node preflight --capture", c.Kind)
	}
	if c.Version != 1 {
		return nil, fmt.Errorf("the capture has version %d, and this simulator reads version 1: use the release that took it", c.Version)
	}
	for args, output := range map[string]*capturedOutput{"-j": &c.plain, "-g -j": &c.grouped} {
		if json.Unmarshal([]byte(c.command(args).Stdout), output) != nil {
			*output = capturedOutput{} // replayed as a fault
		}
	}
	return c, nil
}

func (c *capture) command(args string) capturedCommand {
	return first(c.Commands, func(run capturedCommand) bool { return run.Args == args })
}

func (c *capture) driverDir(hostPath string) capturedDir {
	return first(c.Sysfs.Driver, func(d capturedDir) bool { return d.Path == hostPath })
}

func (o capturedOutput) device(address string) capturedDevice {
	return first(o.Devices, func(d capturedDevice) bool { return strings.EqualFold(d.PCI.BusID.text, address) })
}

// name is the driver's name for a PCI function, from the most direct source that has it.
func (c *capture) name(f capturedDir) string {
	address := path.Base(f.Path)
	for _, e := range c.Sysfs.Entries {
		if (e.Links["device"] == address || strings.EqualFold(e.Files["pci_addr"], address)) && e.name() != "" {
			return e.name()
		}
	}
	if _, pools, _ := strings.Cut(f.Files["pools"], "\n"); strings.TrimSpace(pools) != "" {
		return strings.Fields(pools)[0]
	}
	return c.plain.device(address).Device.text
}

// entry is the class entry that describes a PCI function. Those of accel come last, and win.
func (c *capture) entry(f capturedDir) capturedDir {
	name := c.name(f)
	for _, e := range slices.Backward(c.Sysfs.Entries) {
		if e.describes() && (e.Links["device"] == path.Base(f.Path) || name != "" && e.name() == name) {
			return e
		}
	}
	return capturedDir{}
}

func (d capturedDir) isAccel() bool { return strings.HasPrefix(d.Path, "/sys/class/accel/") }

// describes is false for an accel entry without the vendor's attributes.
func (d capturedDir) describes() bool { return !d.isAccel() || slices.Contains(d.Names, "name") }

func (d capturedDir) name() string {
	if d.isAccel() {
		return d.Files["name"]
	}
	return path.Base(d.Path)
}

// first returns the first match, or else the zero value.
func first[T any](list []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return found
}
