package preflight

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// holders says who uses each device. A process that may be on any of several devices is listed for them all.
type holders struct {
	of map[npu.Address][]string
	// unknown says which kinds of holder could not be listed.
	unknown []error
}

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
	for address, names := range usage.ByDevice(s.config.Root, users, s.snapshot.Devices, report) {
		for _, name := range names {
			h.add(address, name)
		}
	}
	return h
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
