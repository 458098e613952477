// Package cdi writes the Container Device Interface specs that give a claim's containers their
// devices, group and libraries. The specs declare everything and have no hooks.
package cdi

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/google/renameio/v2"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	vendor    = "npu.rebellions.ai"
	class     = "claim"
	prefix    = vendor + "-" + class + "_"
	extension = ".json"
)

// Device is one NPU as a container gets it.
type Device struct {
	Address npu.Address
	Admin   bool
	// Reboots says which of the claim's prepares the entry is for.
	Reboots int
	Node    npu.Node
	// Group is the node of its RSD group, or zero if the container gets none through this device.
	Group npu.Node
}

// ID returns a device's CDI ID. It is the device's own, which the kubelet's health reporting needs,
// and it has the claim's UID in it, so a runtime's outdated cache can never match.
func (d Device) ID(claim string) string { return parser.QualifiedName(vendor, class, d.name(claim)) }

func (d Device) name(claim string) string {
	if d.Reboots > 0 {
		claim += fmt.Sprintf("-boot%d", d.Reboots)
	}
	if d.Admin {
		claim += "-admin"
	}
	return claim + "-" + d.Address.Name()
}

// Specs is the directory that the container runtime reads.
type Specs struct {
	dir   string
	cache *cdi.Cache
}

// New returns the specs in dir.
func New(dir string) (*Specs, error) {
	files, _ := os.ReadDir(dir) // no directory, no leftovers
	for _, file := range files {
		if strings.HasPrefix(file.Name(), "."+prefix) {
			_ = os.Remove(filepath.Join(dir, file.Name())) // a write that a crash cut short; runtimes ignore it
		}
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	return &Specs{dir: dir, cache: cache}, err
}

// Write makes a claim's spec say this, and reports whether it had to change the file.
func (s *Specs) Write(claim string, devices []Device, mounts []libs.Mount) (changed bool, err error) {
	spec := &specs.Spec{Kind: vendor + "/" + class}
	for _, device := range devices {
		nodes := []*specs.DeviceNode{deviceNode(device.Node, device.Node.Path)}
		if device.Group != (npu.Node{}) {
			nodes = append(nodes, deviceNode(device.Group, host.GroupNode))
		}
		spec.Devices = append(spec.Devices, specs.Device{
			Name:           device.name(claim),
			ContainerEdits: specs.ContainerEdits{DeviceNodes: nodes},
		})
	}
	for _, mount := range mounts {
		spec.ContainerEdits.Mounts = append(spec.ContainerEdits.Mounts, &specs.Mount{
			HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, Options: []string{"ro", "nosuid", "nodev", "bind"},
		})
	}
	// containerd 1.7.2 refuses anything newer than 0.5.0, so never stamp the library's own version.
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err != nil {
		return false, err
	}
	file := prefix + claim + extension
	var current specs.Spec
	if data, err := os.ReadFile(filepath.Join(s.dir, file)); err == nil && json.Unmarshal(data, &current) == nil && reflect.DeepEqual(&current, spec) {
		return false, nil
	}
	if err := s.write(spec, file); err != nil {
		return false, fmt.Errorf("write the CDI spec in %s: %w", s.dir, err)
	}
	return true, nil
}

// write does not use the CDI library's writer, whose temporary files cannot be told from those of
// the other drivers that share the directory, and so could not be removed after a crash.
func (s *Specs) write(spec *specs.Spec, file string) error {
	for _, device := range spec.Devices {
		edits := cdi.ContainerEdits{ContainerEdits: &device.ContainerEdits}
		if err := errors.Join(parser.ValidateDeviceName(device.Name), edits.Validate()); err != nil {
			return err
		}
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(s.dir, file), data, 0o600, renameio.WithTempDir(s.dir))
}

// deviceNode spells out the numbers: older runtimes look them up once and keep them for ever.
func deviceNode(node npu.Node, containerPath string) *specs.DeviceNode {
	return &specs.DeviceNode{
		Path: containerPath, HostPath: node.Path,
		Type: "c", Major: int64(node.Major), Minor: int64(node.Minor), Permissions: "rw",
	}
}

// Remove deletes a claim's spec, if it has one.
func (s *Specs) Remove(claim string) error {
	if strings.ContainsRune(claim, filepath.Separator) {
		return nil
	}
	return s.cache.RemoveSpec(prefix + claim + extension)
}

// Claims lists the claims that have a spec.
func (s *Specs) Claims() []string {
	files, _ := os.ReadDir(s.dir) // no directory, no specs
	var claims []string
	for _, file := range files {
		if rest, ours := strings.CutPrefix(file.Name(), prefix); ours && strings.HasSuffix(rest, extension) {
			claims = append(claims, strings.TrimSuffix(rest, extension))
		}
	}
	return claims
}
