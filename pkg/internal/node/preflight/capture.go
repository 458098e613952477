package preflight

import (
	"encoding/json"
	"io"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/version"
)

// captureVersion changes only when an older simulator would misread a capture.
const captureVersion = 1

// capture is the file that the simulator replays.
type capture struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
	// Note is for whoever files the capture, to say where it is from.
	Note       string    `json:"note"`
	TakenBy    string    `json:"takenBy"`
	OS         string    `json:"os"`
	DriverRoot string    `json:"driverRoot"`
	Sysfs      sysfs     `json:"sysfs"`
	Commands   []command `json:"commands"`
}

// WriteCapture writes the node's sysfs values and the output of rbln-smi, with serials, UUIDs and the
// names of the host and its processes replaced. It has no pod's name.
func (s *NodeInfo) WriteCapture(w io.Writer) error {
	id, release := s.config.Root.OS()
	// The inventory ignores the driver on a node for virtual machines, so the driver is looked up again here.
	driver, _ := s.config.Root.Driver()
	c := capture{
		Kind: "rbln-node-capture", Version: captureVersion, TakenBy: version.Version,
		OS: strings.TrimSpace(id + " " + release), DriverRoot: driver.Root, Commands: slices.Clone(s.commands),
	}
	d := s.newAnonymizer()
	c.Sysfs = sysfs{
		Functions: d.directories(s.sysfs.Functions),
		Entries:   d.directories(s.sysfs.Entries),
		Driver:    d.directories(s.sysfs.Driver),
		Nodes:     s.sysfs.Nodes,
	}
	for i := range c.Commands {
		run := &c.Commands[i]
		run.Stdout, run.Stderr, run.Error = d.text(run.Stdout), d.message(run.Stderr), d.message(run.Error)
		// A host may be named like a key of the JSON, which must stay as it is.
		if !json.Valid([]byte(run.Stdout)) {
			run.Stdout = d.words(run.Stdout)
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(c)
}
