package preflight

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// holders says who uses each device. A process that may be on any of several devices is listed for them all.
type holders struct {
	of map[npu.Address][]string
	// unknown says which kinds of holder could not be listed.
	unknown []error
}

const guess = "perhaps "

func isGuess(holder string) bool { return strings.HasPrefix(holder, guess) }

func (h *holders) add(address npu.Address, holder string) {
	if !slices.Contains(h.of[address], holder) {
		h.of[address] = append(h.of[address], holder)
	}
}

func (s *NodeInfo) findHolders(ctx context.Context, report smi.Report) holders {
	h := holders{of: map[npu.Address][]string{}}
	containers, err := s.listContainers(ctx)
	if err != nil {
		h.unknown = append(h.unknown, err)
	}
	for _, container := range containers {
		for _, id := range container.NPUs(s.config.DriverName) {
			pod := "pod " + container.Namespace + "/" + container.Pod
			if device, found := s.device(id); found {
				h.add(device.Address, pod)
			} else {
				h.unknown = append(h.unknown, fmt.Errorf("%s has %q, which is no device of this node", pod, id))
			}
		}
	}
	users, err := s.config.Root.Users()
	if err != nil {
		h.unknown = append(h.unknown, err)
	}
	// A context names its device by an index that may repeat in each group. A process that was seen
	// with a group's node needs no guess.
	placed := map[string]bool{}
	for _, device := range s.snapshot.Devices {
		var group npu.DeviceNode
		fromSMI, listed := report.Device(device.Address)
		if listed && fromSMI.Group != smi.Unknown {
			// A group without a node has no users.
			group, _ = s.config.Root.DeviceNode(rsd.Group{ID: fromSMI.Group}.NodePath())
		}
		for _, user := range users {
			inGroup := group.Path != "" && usesGroup(user, fromSMI.Group, group)
			onDevice := device.Node.Path != "" && user.Uses(device.Node)
			if inGroup || onDevice {
				h.add(device.Address, user.String())
			}
			if inGroup {
				placed[strconv.Itoa(user.PID)] = true
			}
		}
	}
	for _, context := range report.Contexts {
		candidates := slices.DeleteFunc(slices.Clone(report.Devices), func(d smi.Device) bool {
			hasOtherIndex := context.Index != smi.Unknown && d.Index != context.Index
			return placed[context.PID] || hasOtherIndex
		})
		for _, device := range candidates {
			if len(candidates) > 1 {
				h.add(device.Address, guess+context.String())
			} else {
				h.add(device.Address, context.String())
			}
		}
	}
	return h
}

// usesGroup reports whether a process uses a group. Every process of the host can reach the default group, so
// that group counts only while its node is open.
func usesGroup(user host.User, id int, node npu.DeviceNode) bool {
	if id > 0 {
		return user.Uses(node)
	}
	return user.Opens(node)
}

func (s *NodeInfo) listContainers(ctx context.Context) ([]kubelet.Container, error) {
	root, socket := s.config.Root, path.Join(s.config.PodResourcesDir, "kubelet.sock")
	if !root.Exists(socket) {
		// The kubelet keeps its pods' logs here, whatever its own directory is.
		if logs, _ := root.List("/var/log/pods"); len(logs) > 0 {
			return nil, fmt.Errorf("the node has pods, but there is no %s: set --kubelet-pod-resources-directory-path",
				socket)
		}
		return nil, nil
	}
	dir, err := root.Path(s.config.PodResourcesDir)
	if err != nil {
		return nil, err
	}
	return kubelet.PodResources(dir).List(ctx)
}

// device finds a device by any name that a user, the vendor's plugins or ours give it.
func (s *NodeInfo) device(name string) (npu.Device, bool) {
	name = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "/dev/")
	for _, d := range s.snapshot.Devices {
		names := []string{
			d.Address.Name(), string(d.Address), strings.TrimPrefix(string(d.Address), "0000:"),
			"vfio" + strings.TrimPrefix(d.Address.Name(), "npu"),
		}
		if d.Name != "" {
			names = append(names, d.Name, d.Name+"-"+d.Partition())
		}
		if slices.Contains(names, name) {
			return d, true
		}
	}
	return npu.Device{}, false
}
