package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// checkpointFile is the only place where the kubelet shows which resources it counts as a device plugin's,
// what init containers have, and the answers that it replays.
const checkpointFile = "kubelet_internal_checkpoint"

// Checkpoint is the kubelet's record of its device plugins.
type Checkpoint struct {
	PodDeviceEntries []Allocation
	// RegisteredDevices has the device IDs of each resource.
	RegisteredDevices map[string][]string
}

// Allocation is what one container has of one resource. It may outlast its pod.
type Allocation struct {
	PodUID, ContainerName, ResourceName string
	// DeviceIDs is keyed by NUMA node.
	DeviceIDs map[string][]string
	AllocResp []byte
}

// ReadCheckpoint returns the checkpoint in the kubelet's directory for device plugins, with only the allocations of NPUs.
func ReadCheckpoint(dir string) (Checkpoint, error) {
	data, err := os.ReadFile(filepath.Join(dir, checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Checkpoint{}, nil
	}
	var file struct{ Data Checkpoint }
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return Checkpoint{}, fmt.Errorf("read the kubelet's %s: %w", checkpointFile, err)
	}
	file.Data.PodDeviceEntries = slices.DeleteFunc(file.Data.PodDeviceEntries, func(a Allocation) bool {
		return !rbln.HasPrefix(a.ResourceName)
	})
	return file.Data, nil
}

// IDs returns the allocated devices' IDs, in order.
func (a Allocation) IDs() []string {
	return SortedIDs(slices.Concat(slices.Collect(maps.Values(a.DeviceIDs))...))
}

// IsOf reports whether the allocation has exactly these devices of this resource.
func (a Allocation) IsOf(resource string, ids []string) bool {
	return a.ResourceName == resource && slices.Equal(a.IDs(), SortedIDs(ids))
}

// SortedIDs returns the device IDs in order, each once.
func SortedIDs(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

// DeviceNodes returns the device nodes in the plugin's answer.
func (a Allocation) DeviceNodes() []*api.DeviceSpec {
	var answer api.ContainerAllocateResponse
	// The kubelet cannot replay a damaged answer either, so such an answer gives no nodes.
	_ = proto.Unmarshal(a.AllocResp, &answer)
	return answer.Devices
}

// GroupPath returns the host's node that the container gets as its RSD group, if any.
func (a Allocation) GroupPath() string {
	for _, node := range a.DeviceNodes() {
		if node.ContainerPath == npu.GroupPath {
			return node.HostPath
		}
	}
	return ""
}
