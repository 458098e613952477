package deviceplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// checkpointFile is the only place where the kubelet shows which resources it counts as a device plugin's.
const checkpointFile = "kubelet_internal_checkpoint"

var errRemembered = errors.New("the kubelet remembers " + genericResource + " for five minutes after its device plugin has gone, " +
	"counted anew if it restarts. On Kubernetes 1.34, pods with limits wait that long; pods with claims do not")

type checkpoint struct {
	RegisteredDevices map[string][]string
	PodDeviceEntries  []allocation
}

func (p *Plugin) readCheckpoint() (checkpoint, error) {
	var file struct{ Data checkpoint }
	data, err := os.ReadFile(filepath.Join(p.SocketDir, checkpointFile))
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return checkpoint{}, fmt.Errorf("read the kubelet's %s: %w", checkpointFile, err)
	}
	return file.Data, nil
}

// Forgotten returns nil once the kubelet no longer counts rebellions.ai/npu as any device plugin's.
// Until then a 1.34 kubelet would fail a pod whose limits come through DRA.
func (p *Plugin) Forgotten() error {
	checkpoint, err := p.readCheckpoint()
	if err != nil {
		return err
	}
	if _, registered := checkpoint.RegisteredDevices[genericResource]; registered {
		return errRemembered
	}
	return nil
}

// Prune has the kubelet drop the allocations of pods that have gone, which it does as it lists pods'
// devices. While it keeps one, it treats the resource as a device plugin's.
func (p *Plugin) Prune(ctx context.Context) {
	_, _ = p.listContainers(ctx) // a node that uses only claims must not depend on this socket
}
