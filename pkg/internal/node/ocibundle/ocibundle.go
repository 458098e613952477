// Package ocibundle reads what the container runtime has given a container, from the config.json of
// the container's OCI bundle. The runtime writes that file on the host, so a tenant cannot forge it.
package ocibundle

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"rbln-npu-operator/pkg/internal/npu"
)

// Config is the part of a container's configuration that concerns NPUs.
type Config struct {
	// PodUID is empty for a container that the kubelet did not start. Name is the container's name in its pod,
	// which Docker does not record.
	PodUID, Name string
	// Devices are the character devices that the container's device cgroup allows one by one, each under its path
	// in the container.
	Devices []npu.DeviceNode
	// Group is the node that the runtime was asked to put at /dev/rsd0, or zero.
	Group npu.DeviceNode
	// Privileged says that the device cgroup also allows devices that Devices does not list.
	Privileged bool
	// UserNamespace says that the container has a user namespace of its own.
	UserNamespace bool
	// MountPaths are the paths in the container at which something of the host is mounted.
	MountPaths []string
	// Hooks are the container's createRuntime hooks, in the order in which they run.
	Hooks []oci.Hook
}

// configFile leaves out the parts of the OCI spec that are large and say nothing about devices.
type configFile struct {
	Annotations map[string]string
	Mounts      []oci.Mount
	Hooks       struct{ CreateRuntime []oci.Hook }
	Linux       struct {
		CgroupsPath string
		Devices     []oci.LinuxDevice
		Namespaces  []oci.LinuxNamespace
		Resources   struct{ Devices []oci.LinuxDeviceCgroup }
	}
}

// Read reads the bundle in a directory.
func Read(dir string) (Config, error) {
	data, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return Config{}, fmt.Errorf("read the container's configuration: %w", err)
	}
	var file configFile
	if err := json.Unmarshal(data, &file); err != nil {
		return Config{}, fmt.Errorf("read the container's configuration in %s: %w", dir, err)
	}
	config := Config{
		PodUID: file.podUID(),
		Name: cmp.Or(
			file.Annotations["io.kubernetes.cri.container-name"],
			file.Annotations["io.kubernetes.container.name"],
		),
		Hooks: file.Hooks.CreateRuntime,
	}
	config.Devices, config.Privileged = file.allowedDevices()
	for _, device := range file.Linux.Devices {
		// Of two nodes with the same path, the runtime makes the first.
		if device.Path == npu.GroupPath && config.Group == (npu.DeviceNode{}) {
			config.Group = npu.DeviceNode{Path: device.Path, Major: uint32(device.Major), Minor: uint32(device.Minor)}
		}
	}
	for _, namespace := range file.Linux.Namespaces {
		if namespace.Type == oci.UserNamespace {
			config.UserNamespace = true
		}
	}
	for _, mount := range file.Mounts {
		if mount.Type == "bind" || slices.Contains(mount.Options, "bind") || slices.Contains(mount.Options, "rbind") {
			config.MountPaths = append(config.MountPaths, path.Join("/", mount.Destination))
		}
	}
	return config, nil
}

// podCgroup finds the pod's UID in a cgroup's path. The systemd driver writes its dashes as underscores.
var podCgroup = regexp.MustCompile(`[/-]pod([0-9a-f_-]{32,36})[/.]`)

// podUID takes the pod's UID from the cgroup's path, which is all that Docker records, and otherwise from the
// annotations of containerd or CRI-O.
func (f configFile) podUID() string {
	annotated := cmp.Or(f.Annotations["io.kubernetes.cri.sandbox-uid"], f.Annotations["io.kubernetes.pod.uid"])
	if match := podCgroup.FindStringSubmatch(f.Linux.CgroupsPath); match != nil {
		return strings.ReplaceAll(match[1], "_", "-")
	}
	return annotated
}

// allowedDevices returns the devices that the device cgroup allows one by one, and whether it also has a wildcard.
// The cgroup's rules are used because a privileged container gets a node for every device of the host, but a rule
// only for the devices that CDI adds. A privileged container with NPUs from a device plugin has no such rule.
func (f configFile) allowedDevices() (nodes []npu.DeviceNode, wildcard bool) {
	for _, rule := range f.Linux.Resources.Devices {
		if !rule.Allow || rule.Type == "b" || !strings.ContainsAny(rule.Access, "rw") {
			continue
		}
		if rule.Major == nil || *rule.Major < 0 {
			wildcard = true
			continue
		}
		if rule.Minor == nil || *rule.Minor < 0 {
			wildcard = wildcard || *rule.Major != pseudoTerminalMajor
			continue
		}
		node := npu.DeviceNode{
			Path: f.pathOf(*rule.Major, *rule.Minor), Major: uint32(*rule.Major), Minor: uint32(*rule.Minor),
		}
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes, wildcard
}

// pseudoTerminalMajor is the number of /dev/pts/*, all of which some runtimes allow to every container.
const pseudoTerminalMajor = 136

// pathOf returns a device's path in the container. The path is empty if another node has replaced the device's
// node.
func (f configFile) pathOf(major, minor int64) string {
	for _, device := range f.Linux.Devices {
		if device.Type == "c" && device.Major == major && device.Minor == minor {
			return device.Path
		}
	}
	return ""
}

// Allows reports whether the container was given a device with the node's number.
func (c Config) Allows(node npu.DeviceNode) bool {
	return slices.ContainsFunc(c.Devices, node.SameDevice)
}

// HasGroup reports whether the container was given an RSD group.
func (c Config) HasGroup() bool { return c.Allows(c.Group) }
