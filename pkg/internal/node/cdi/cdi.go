// Package cdi writes the Container Device Interface specs that give a claim's containers their
// devices, group and libraries. The specs declare everything. Their only hook is our own check.
package cdi

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/hook"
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

// Claim is the content of one claim's spec.
type Claim struct {
	UID string
	// Reboots counts the boots before this one in which the claim was prepared. The kubelet has CDI IDs from each.
	Reboots int
	Devices []Device
	Mounts  []libs.Mount
	Hook    Hook
}

// Hook is the check of each container that gets any of a claim's devices.
type Hook struct {
	// Program and RunDir are host paths.
	Program, RunDir string
	// Staged also runs the program when a container has ended.
	Staged bool
}

// edits returns what every container of the claim gets, whichever of its devices it has.
func (c Claim) edits() specs.ContainerEdits {
	run := func(stage, command string) *specs.Hook {
		return &specs.Hook{
			HookName: stage, Path: c.Hook.Program, Args: hook.Args(command, c.Hook.RunDir, c.UID), Timeout: new(int(hook.Timeout.Seconds())),
			// The runtime would otherwise pass on its own environment, or the container's.
			Env: []string{"GOMAXPROCS=1"},
		}
	}
	edits := specs.ContainerEdits{Mounts: readOnlyAll(c.Mounts), Hooks: []*specs.Hook{run(cdi.CreateRuntimeHook, hook.CommandCheck)}}
	if c.Hook.Staged {
		edits.Hooks = append(edits.Hooks, run(cdi.PoststopHook, hook.CommandStopped))
	}
	return edits
}

// Device is one NPU as a container gets it.
type Device struct {
	Address npu.Address
	Admin   bool
	Node    npu.DeviceNode
	// Group is the node of its RSD group, or zero if the container gets none through this device.
	Group npu.DeviceNode
	// Control is /dev/vfio/vfio for a device that is passed through, whose Node is its IOMMU group's.
	// Metadata is the file that describes its request.
	Control  npu.DeviceNode
	Metadata libs.Mount
	// VendorName is what the vendor's DRA driver called it.
	VendorName string
}

// qemuUser is the user and group that KubeVirt's launcher runs as.
const qemuUser uint32 = 107

// ID returns a device's CDI ID after so many reboots. It is the device's own, which the kubelet's health
// reporting needs, and it has the claim's UID in it, so a runtime's outdated cache can never match.
func (d Device) ID(claim string, reboots int) string {
	return parser.QualifiedName(vendor, class, d.name(claim, reboots))
}

func (d Device) name(claim string, reboots int) string {
	if reboots > 0 {
		claim += fmt.Sprintf("-boot%d", reboots)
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

	mu   sync.Mutex
	last map[string]rendered
}

// rendered is a claim's spec with what it was made from, which spares each repair making it again.
type rendered struct {
	Claim
	data []byte
}

func (r rendered) isOf(claim Claim) bool {
	return r.data != nil && r.Reboots == claim.Reboots && r.Hook == claim.Hook &&
		slices.Equal(r.Devices, claim.Devices) && slices.Equal(r.Mounts, claim.Mounts)
}

// New returns the specs in dir.
func New(dir string) (*Specs, error) {
	files, _ := os.ReadDir(dir) // no directory, no leftovers
	for _, file := range files {
		if name := file.Name(); strings.HasPrefix(name, "."+prefix) || strings.HasPrefix(name, "."+vendorClaimPrefix) {
			_ = os.Remove(filepath.Join(dir, file.Name())) // a write that a crash cut short; runtimes ignore it
		}
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	return &Specs{dir: dir, cache: cache, last: map[string]rendered{}}, err
}

// Write makes a claim's spec say this, and reports whether it had to change the file.
// It keeps the claim's slices: do not change them.
func (s *Specs) Write(claim Claim) (changed bool, err error) {
	name := prefix + claim.UID + extension
	if len(claim.Devices) == 0 {
		return false, host.RemoveFile(filepath.Join(s.dir, name)) // runtimes refuse a spec with no device
	}
	s.mu.Lock()
	spec := s.last[claim.UID]
	s.mu.Unlock()
	if !spec.isOf(claim) {
		spec = rendered{Claim: claim}
		if spec.data, err = render(claim); err != nil {
			return false, fmt.Errorf("make the CDI spec: %w", err)
		}
		s.mu.Lock()
		s.last[claim.UID] = spec
		s.mu.Unlock()
	}
	return s.writeFile(name, spec.data)
}

func (s *Specs) writeFile(name string, data []byte) (changed bool, err error) {
	// Not the CDI library's writer: its temporary files cannot be told from those of the other
	// drivers that share the directory, and so could not be removed after a crash.
	if changed, err = host.WriteFileIfChanged(filepath.Join(s.dir, name), data, 0o600); err != nil {
		return false, fmt.Errorf("write the CDI spec: %w", err)
	}
	return changed, nil
}

func render(claim Claim) (data []byte, err error) {
	spec := &specs.Spec{Kind: vendor + "/" + class, ContainerEdits: claim.edits()}
	for _, device := range claim.Devices {
		edits := specs.ContainerEdits{DeviceNodes: device.nodes()}
		if device.Control != (npu.DeviceNode{}) {
			edits.DeviceNodes = append(edits.DeviceNodes, deviceNode(device.Control, device.Control.Path))
			for _, node := range edits.DeviceNodes {
				node.UID, node.GID = new(qemuUser), new(qemuUser)
			}
			edits.Mounts = []*specs.Mount{readOnly(device.Metadata)}
		}
		for reboots := range claim.Reboots + 1 {
			addDevice(spec, device.name(claim.UID, reboots), edits)
		}
	}
	// containerd 1.7.2 refuses anything newer than 0.5.0, so never stamp the library's own version.
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err != nil {
		return nil, err
	}
	for _, device := range spec.Devices {
		edits := cdi.ContainerEdits{ContainerEdits: &device.ContainerEdits}
		if err := errors.Join(parser.ValidateDeviceName(device.Name), edits.Validate()); err != nil {
			return nil, err
		}
	}
	return json.Marshal(spec)
}

// addDevice skips a name that the spec has, as when two admin requests of a claim have the same device.
func addDevice(spec *specs.Spec, name string, edits specs.ContainerEdits) {
	if !slices.ContainsFunc(spec.Devices, func(d specs.Device) bool { return d.Name == name }) {
		spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: edits})
	}
}

func (d Device) nodes() []*specs.DeviceNode {
	nodes := []*specs.DeviceNode{deviceNode(d.Node, d.Node.Path)}
	if d.Group != (npu.DeviceNode{}) {
		nodes = append(nodes, deviceNode(d.Group, host.GroupNode))
	}
	return nodes
}

func readOnlyAll(mounts []libs.Mount) (all []*specs.Mount) {
	for _, mount := range mounts {
		all = append(all, readOnly(mount))
	}
	return all
}

func readOnly(mount libs.Mount) *specs.Mount {
	return &specs.Mount{HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, Options: []string{"ro", "nosuid", "nodev", "bind"}}
}

// deviceNode spells out the numbers: older runtimes look them up once and keep them for ever.
func deviceNode(node npu.DeviceNode, containerPath string) *specs.DeviceNode {
	return &specs.DeviceNode{
		Path: containerPath, HostPath: node.Path,
		Type: "c", Major: int64(node.Major), Minor: int64(node.Minor), Permissions: "rw",
	}
}

// Remove deletes a claim's specs, under our names and the vendor's, if it has any.
func (s *Specs) Remove(claim string) error {
	if strings.ContainsRune(claim, filepath.Separator) {
		return nil
	}
	return errors.Join(s.RemoveOwn(claim), host.RemoveFile(filepath.Join(s.dir, VendorClaim(claim).name)))
}

// RemoveOwn is Remove for a recorded claim, but leaves a spec that the vendor's driver wrote.
func (s *Specs) RemoveOwn(claim string) error {
	s.mu.Lock()
	delete(s.last, claim)
	s.mu.Unlock()
	return errors.Join(s.cache.RemoveSpec(prefix+claim+extension), s.RemoveInherited(VendorClaim(claim)))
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
