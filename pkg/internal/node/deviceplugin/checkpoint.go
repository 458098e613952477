package deviceplugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/rbln"
)

// checkpointFile is the only place where the kubelet shows which resources it counts as a device
// plugin's, what init containers have, and the answers that it replays.
const checkpointFile = "kubelet_internal_checkpoint"

type checkpoint struct {
	PodDeviceEntries  []allocation
	RegisteredDevices map[string][]string
}

// allocation is what one container has of one resource. It may outlast its pod.
type allocation struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs is keyed by NUMA node.
	DeviceIDs map[string][]string
	AllocResp []byte
}

// readCheckpoint returns the checkpoint with only the allocations of NPUs.
func (p *Plugin) readCheckpoint() (checkpoint, error) {
	data, err := os.ReadFile(filepath.Join(p.SocketDir, checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return checkpoint{}, nil
	}
	var file struct{ Data checkpoint }
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return checkpoint{}, fmt.Errorf("read the kubelet's %s: %w", checkpointFile, err)
	}
	file.Data.PodDeviceEntries = slices.DeleteFunc(file.Data.PodDeviceEntries, func(a allocation) bool {
		return !rbln.HasPrefix(a.ResourceName)
	})
	return file.Data, nil
}

func (a allocation) ids() []string {
	return sorted(slices.Concat(slices.Collect(maps.Values(a.DeviceIDs))...))
}

func sorted(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func (a allocation) nodes() []*api.DeviceSpec {
	var answer api.ContainerAllocateResponse
	_ = proto.Unmarshal(a.AllocResp, &answer) // the kubelet cannot replay such a one either
	return answer.Devices
}

// groupPath returns the host's node that the container gets as its RSD group, if any.
func (a allocation) groupPath() string {
	for _, node := range a.nodes() {
		if node.ContainerPath == host.GroupNode {
			return node.HostPath
		}
	}
	return ""
}

// isVendors reports whether another plugin than this one gave the answer. The IDs alone do not tell,
// since the kubelet may pass an alias on to a pod of ours.
func (p *Plugin) isVendors(a allocation) bool {
	if !rbln.IsContainerResource(a.ResourceName) && !p.Preparer.Inventory.Snapshot().Passthrough {
		return false // a chip that an administrator has bound for another plugin is not ours to serve
	}
	ours, _ := parseIDs(a.ids(), nil)
	return len(ours) == 0 && !slices.ContainsFunc(a.nodes(), func(node *api.DeviceSpec) bool {
		return strings.HasPrefix(node.HostPath, filepath.Clean(p.Preparer.RunDir)+"/")
	})
}
