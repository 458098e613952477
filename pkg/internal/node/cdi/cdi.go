// Package cdi writes the Container Device Interface specs that give a claim's containers their
// devices, group and libraries. The specs declare everything. Their only hook is our own check.
package cdi

import (
	"fmt"
	"slices"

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
	// Drives are for Rebellions Direct Storage.
	Drives []npu.DeviceNode
	Mounts []libs.Mount
	Hook   Hook
}

// Hook is the check of each container that gets any of a claim's devices.
type Hook struct {
	// Program and RunDir are host paths.
	Program, RunDir string
	// Staged says that the claim's group changes after an init container. The program then also reports each container's end.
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
	for _, drive := range c.Drives {
		edits.DeviceNodes = append(edits.DeviceNodes, deviceNode(drive, drive.Path))
	}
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
	// Metadata has the mounts of the file that describes its request.
	Control  npu.DeviceNode
	Metadata []libs.Mount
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

// Spec returns the claim's spec for one kind of CDI device. names returns the CDI names of a device.
func (c Claim) Spec(kind string, names func(Device) []string) *specs.Spec {
	spec := &specs.Spec{Kind: kind, ContainerEdits: c.edits()}
	for _, device := range c.Devices {
		for _, name := range names(device) {
			// A name repeats when two admin requests of a claim have the same device.
			if !slices.ContainsFunc(spec.Devices, func(d specs.Device) bool { return d.Name == name }) {
				spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: device.edits()})
			}
		}
	}
	return spec
}

// edits returns what a container gets through this device.
func (d Device) edits() specs.ContainerEdits {
	edits := specs.ContainerEdits{DeviceNodes: d.nodes()}
	if d.Control != (npu.DeviceNode{}) {
		edits.DeviceNodes = append(edits.DeviceNodes, deviceNode(d.Control, d.Control.Path))
		for _, node := range edits.DeviceNodes {
			node.UID, node.GID = new(qemuUser), new(qemuUser)
		}
		edits.Mounts = readOnlyAll(d.Metadata)
	}
	return edits
}

// FilesSpec returns a spec in which each of the names gives these files and no device.
func FilesSpec(kind string, names []string, mounts []libs.Mount) *specs.Spec {
	spec := &specs.Spec{Kind: kind}
	for _, name := range names {
		spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: specs.ContainerEdits{Mounts: readOnlyAll(mounts)}})
	}
	return spec
}
