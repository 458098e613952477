package deviceplugin

import (
	"context"
	"errors"

	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/rbln"
)

var errRemembered = errors.New("the kubelet remembers " + rbln.Resource + " for five minutes after its device plugin has gone, " +
	"counted anew if it restarts. On Kubernetes 1.34, pods with limits wait that long; pods with claims do not")

// Forgotten returns nil once the kubelet no longer counts rebellions.ai/npu as any device plugin's.
// Until then a 1.34 kubelet would fail a pod whose limits come through DRA.
func (p *Plugin) Forgotten() error {
	checkpoint, err := kubelet.ReadCheckpoint(p.SocketDir)
	if err != nil {
		return err
	}
	if _, registered := checkpoint.RegisteredDevices[rbln.Resource]; registered {
		return errRemembered
	}
	return nil
}

// Prune has the kubelet drop the allocations of pods that have gone, which it does as it lists pods'
// devices. While it keeps such an allocation, it treats the resource as a device plugin's.
func (p *Plugin) Prune(ctx context.Context) {
	_, _ = p.Kubelet.List(ctx) // A node that uses only claims must not depend on this socket.
}
